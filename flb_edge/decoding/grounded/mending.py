"""The ways in which a drafted sentence could be said: whole, less a doubtful word, or ended early."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from flb_edge.decoding.grounded import wording
from flb_edge.decoding.grounded.claims import Claim
from flb_edge.decoding.grounded.drafting import Sentence, Token
from flb_edge.decoding.text import sentences
from flb_edge.results import CheckedObject, Dropped

_SURE = 0.9  # what is dropped in spite of this was not worth its words


@dataclass(frozen=True)
class Verdict:
    claim: Claim
    confidence: float  # that it is true


@dataclass(frozen=True)
class Version:
    tokens: tuple[Token, ...]
    verdicts: tuple[Verdict, ...]  # of the claims that it still makes
    dropped: tuple[Dropped, ...]

    @cached_property
    def text(self) -> str:
        return "".join(token.text for token in self.tokens)


def versions(sentence: Sentence, verdicts: Sequence[Verdict], optional_needs: float) -> Iterator[Version]:
    """A word that the sentence can do without goes if it is less sure than `optional_needs`."""
    text = sentence.text
    if sentences.as_prose(text).lower().split() != text.lower().split():  # Markdown, or a control character
        return
    doubtful = {v.claim.optional: v for v in verdicts if v.claim.optional and v.confidence < optional_needs}
    fault_at, fault = wording.first_fault(text) or (len(text), "")
    for end in (len(text), *(token.start for token in reversed(sentence.tokens) if token.could_end)):
        # A number's leading space is a token of its own.
        gaps = [
            *((a - 1, b) for a, b in doubtful),
            *wording.needless(text),
            *wording.needless(text[:end]),
            (end, len(text)),
        ]
        tokens = [token for token in sentence.tokens if not any(token.overlaps(*gap) for gap in gaps)]
        start = "".join(token.text for token in tokens)
        is_whole = end == len(text) and sentence.is_whole and bool(re.search(r"\w", start))
        if end > fault_at or not (is_whole or sentences.can_end(start, 2)):
            continue
        if any(v.claim.start < end < v.claim.end for v in verdicts):  # as inside "0.2"
            continue
        made = [v for v in verdicts if any(token.overlaps(v.claim.start, v.claim.end) for token in tokens)]
        dropped = [dropping(text[a:b], [v]) for (a, b), v in doubtful.items() if b <= end]
        if tail := text[end:].strip(" ,."):
            lost = [v for v in verdicts if v.claim.start >= end]
            dropped.append(Dropped(tail, fault) if fault else dropping(tail, lost))
        yield Version(tidied(tokens), tuple(made), tuple(dropped))


def dropping(text: str, verdicts: Sequence[Verdict]) -> Dropped:
    """Names the least sure of the claims that go with `text`."""
    weakest = min(verdicts, key=lambda verdict: verdict.confidence, default=None)
    if weakest is None or weakest.confidence >= _SURE:
        return Dropped(text.strip(), "adds little")
    name = weakest.claim.subject or weakest.claim.key
    return Dropped(text.strip(), "unsure", CheckedObject(name, round(weakest.confidence, 3)))


def tidied(tokens: list[Token]) -> tuple[Token, ...]:
    """With a capital, a full stop, and "a" or "an" to suit a word that has come to follow it."""
    for index, (token, following) in enumerate(pairwise(tokens)):
        if token.end != following.start and token.text.lower() in (" a", " an", "a", "an"):
            starts_with_vowel = following.text.lstrip()[:1].lower() in "aeiou"
            tokens[index] = replace(token, text=token.text.removesuffix("n") + "n" * starts_with_vowel)
    first = tokens[0].text.lstrip()
    tokens[0] = replace(tokens[0], text=first[:1].upper() + first[1:])
    last = tokens[-1].text.rstrip()
    is_closed = sentences.ends_sentence("".join(token.text for token in tokens)) or last.endswith(".")
    tokens[-1] = replace(tokens[-1], text=last if is_closed else f"{last}.")
    return tuple(tokens)
