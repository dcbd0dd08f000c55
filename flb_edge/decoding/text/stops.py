"""A caller's stop strings."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from flb_edge.decoding.interface import Say
from flb_edge.decoding.writing import Written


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
