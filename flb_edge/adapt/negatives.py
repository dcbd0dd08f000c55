"""False captions made from true ones, by changing one object, attribute or relation."""

import random
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from flb_edge.decoding.text.nouns import find_things

Kind = Literal["object", "attribute", "relation"]
# Within a group, one term rules out the others.
_GROUPS: dict[Kind, tuple[str, ...]] = {
    "attribute": (
        "red, blue, green, yellow, black, white, brown, pink, purple",
        "two, three, four, five",
        "large, small",
        "wooden, metal, plastic, brick",
        "open, closed",
        "empty, full",
        "young, elderly",
        "sunny, cloudy, rainy",
    ),
    "relation": (
        "on top of, under, next to, inside",
        "in front of, behind, above, below",
        "sitting, standing, lying, running",
        "sits, stands, lies",
        "holding, throwing, dropping",
        "riding, pushing, washing",
        "up, down",
    ),
}


class Negatives:
    """An object's stand-in comes from the same spot in another caption, so that wording gives little away."""

    def __init__(self, captions: Iterable[str], seed: int = 0) -> None:
        self._chance = random.Random(seed)
        self._names: defaultdict[tuple[str, bool], list[str]] = defaultdict(list)
        for caption in captions:
            for start, name in _objects(caption):
                self._names[_spot(caption, start, name)].append(name)

    def of(self, caption: str, others: Sequence[str] = ()) -> dict[Kind, str]:
        """`others` are the photo's other captions. What they name is not false."""
        known = " ".join([caption, *others]).lower()
        changes: dict[Kind, list[tuple[int, str, Sequence[str]]]] = {
            "object": [(at, name, self._names[_spot(caption, at, name)]) for at, name in _objects(caption)],
            **{kind: list(_terms(caption, groups)) for kind, groups in _GROUPS.items()},
        }
        negatives = {}
        for kind, places in changes.items():
            self._chance.shuffle(places)
            for start, old, pool in places:
                drawn = self._chance.sample(pool, min(len(pool), 20))
                if new := next((term for term in drawn if not _names(known, term)), None):
                    negatives[kind] = _replaced(caption, start, old, new)
                    break
        return negatives


def _objects(caption: str) -> list[tuple[int, str]]:
    things = ((thing.start, thing.name) for thing in find_things(caption))
    return [(start, name) for start, name in things if caption[start : start + len(name)].lower() == name]


def _spot(caption: str, start: int, name: str) -> tuple[str, bool]:
    return " ".join(caption[:start].lower().split()[-1:]), name.endswith("s")


def _terms(caption: str, groups: Iterable[str]) -> Iterator[tuple[int, str, Sequence[str]]]:
    for group in groups:
        terms = group.split(", ")
        for match in re.finditer(rf"(?i)\b(?:{'|'.join(terms)})\b", caption):
            yield match.start(), match[0], terms


def _names(text: str, term: str) -> bool:
    return bool(re.search(rf"\b{re.escape(term.removesuffix('s'))}s?\b", text))


def _replaced(caption: str, start: int, old: str, new: str) -> str:
    article = "n " if new[0] in "aeiou" else " "
    before = re.sub(r"\b([Aa])n? $", rf"\1{article}", caption[:start])
    return before + (new.capitalize() if caption[start].isupper() else new) + caption[start + len(old) :]
