"""Words that no picture could make true or useful: guesses, talk about the picture, and stutters."""

import re
from functools import lru_cache
from itertools import pairwise

from flb_edge.decoding.text.nouns import singular, tag_words, things_among

Span = tuple[int, int]
_GUESS = r"likely|possibly|probably|perhaps|might|may be|could be|suggest\w*|indicat\w*|impl[yi]\w*"
_GUESS += "|appears? to|seems? to"
_ASIDE = re.compile(rf", (?:{_GUESS})\b[^,]*,(?! (?:such as|like|or)\b)")
_FRAME = re.compile(
    r"(?i)^ ?(?:an?|the|this) (?:image|photo|photograph|picture) (?:of|shows|depicts|captures)(?= )"
    r"| (?:is|are) (?:shown|displayed|depicted|captured|presented)(?: in \w+ (?:image|photo))?(?=\.?$)"
    r"|(?:(?<= is)|(?<= are)) seen(?= \w)| in (?:the|this) (?:image|photo|picture)\b"
)
_ASTRAY = re.compile(
    rf"\b(?:{_GUESS})\b|\b(?:I|[Ww]e|[Yy]ou)\b|:(?!\d)"
    r"|\b(?:[Tt]he|[Tt]his) (?:image|photo|photograph|picture|camera is)\b"
)
_REFERS_BACK = re.compile(
    r"\s*(?:He|She|It|They|His|Her|Its|Their|These|This|Each|Both|One|Some|The other)\b"
)
_QUOTATION = re.compile(r"""["“][^"”]*["”]""")


def needless(sentence: str) -> list[Span]:
    """What can go without harm to the rest, such as "A photo of" and ", possibly a child,"."""
    plain = _without_quotations(sentence)
    return [match.span() for pattern in (_ASIDE, _FRAME) for match in pattern.finditer(plain)]


def refers_back(sentence: str) -> bool:
    return bool(_REFERS_BACK.match(sentence))


@lru_cache(256)
def first_fault(sentence: str) -> tuple[int, str] | None:
    """Where the sentence stops describing, and why."""
    plain = _without_quotations(sentence)
    for start, end in needless(sentence):
        plain = plain[:start] + " " * (end - start) + plain[end:]
    faults = [(match.start(), "guesses") for match in _ASTRAY.finditer(plain)]
    words, named = tag_words(plain), set[str]()
    for thing in things_among(words):
        before = plain[: thing.start].lower().split()[-1:]
        if thing.phrase in named and before != ["the"]:
            faults.append((thing.start, "repeats"))
        named.add(thing.phrase)
    content = [word for word in words if word.tag not in (",", "CC")]
    faults += [
        (second.start, "repeats")
        for first, second in pairwise(content)
        if singular(first.text) == singular(second.text)
    ]
    return min(faults, default=None)


def _without_quotations(sentence: str) -> str:
    return _QUOTATION.sub(lambda match: '"' + "_" * (len(match[0]) - 2) + '"', sentence)
