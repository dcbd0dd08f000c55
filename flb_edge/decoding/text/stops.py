"""A caller's stop strings."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from flb_edge.decoding.interface import Branch, Draw, Logits, Program, Request, Say, Together, Vocabulary
from flb_edge.decoding.writing import Written


def ending_at(program: Program[Written], stops: Sequence[str], vocabulary: Vocabulary) -> Program[Written]:
    """`program`, whose model ends its answer once it has written a stop. `until` then cuts the text."""
    said, drawn = "", dict[Branch, list[int]]()
    answer: Any = None
    with closing(program):
        while True:
            try:
                request = program.send(answer)
            except StopIteration as end:
                written: Written = end.value
                return written
            if isinstance(request, Say):
                said += request.text
            elif stops:
                # Text is said by the sentence, so a lone draft is also watched as it is written.
                tokens = drawn.setdefault(request.branches[0], []) if isinstance(request, Draw) else []
                if any(stop in text for text in (said, vocabulary.decode(tokens).lstrip()) for stop in stops):
                    request = _ended(request, vocabulary.end_tokens[0])
            answer = yield request
            if stops and isinstance(request, Draw):
                tokens.append(answer)


def _ended(request: Request, end_token: int) -> Request:
    if isinstance(request, Together):
        return Together([_ended(each, end_token) for each in request.requests])
    if not isinstance(request, Draw):
        return request

    def only_the_end(logits: Sequence[Logits]) -> Logits:
        forced = np.full_like(request.adjust(logits), -np.inf)  # a rule may keep a record of each step
        forced[end_token] = 0
        return forced

    return replace(request, adjust=only_the_end)


def until(events: Iterable[Say | Written], stops: Sequence[str]) -> Iterator[Say | Written]:
    """`events`, with the text ended before the first stop. What may be the start of one is held back."""
    text, handed_over = "", 0
    for event in events:
        text += event.text if isinstance(event, Say) else ""
        end = min((text.index(stop) for stop in stops if stop in text), default=len(text))
        if isinstance(event, Say):
            unsure = (at for at in range(handed_over, end) if any(s.startswith(text[at:]) for s in stops))
            end = next(unsure, end)
        if end > handed_over:
            yield Say(text[handed_over:end])
            handed_over = end
        if isinstance(event, Written) and end < len(text):
            named = tuple(found for found in event.objects if found.name in text[:end].lower())
            yield replace(event, text=text[:end], finish_reason="stop", objects=named)
        elif isinstance(event, Written):
            yield event
