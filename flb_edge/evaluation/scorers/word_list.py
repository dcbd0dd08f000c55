"""Finds the objects that a caption names, by CHAIR's rules: no parts of speech, and no negation."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from textblob.en.inflect import singularize

from flb_edge.errors import InputError
from flb_edge.evaluation.records import read_text

_OWN_LIST = Path(__file__).with_name("object_words.txt")
_TOKEN = re.compile(r"\w+(?:[-/]\w+)*|['’]\w+|\S")
_ANIMALS = "bird cat dog horse sheep cow elephant bear zebra giraffe animal cub"
# Pairs whose words would mislead one by one. An empty meaning names nothing.
_PAIRS = {
    **{f"{age} {animal}": animal for age in ("baby", "adult") for animal in _ANIMALS.split()},
    **{"passenger jet": "jet", "passenger train": "train", "toilet seat": "toilet"},
    **{"home plate": "", "train track": ""},
}


@dataclass(frozen=True)
class Mention:
    name: str  # the class
    start: int
    end: int


class WordList:
    """A line for each class: its name, then its synonyms, with commas between."""

    def __init__(self, path: Path | None = None) -> None:
        self.name = path.name if path else "flb-edge's own"
        self._class_of: dict[str, str] = {}
        lines = [re.split(r"[,;\t]", line) for line in read_text(path or _OWN_LIST).lower().splitlines()]
        terms = [[" ".join(t.strip(' "').split()) for t in line if t.strip(' "')] for line in lines]
        terms = [line for line in terms if line]
        for line in terms:
            self._class_of |= dict.fromkeys(line, line[0])
        self._class_of |= {line[0]: line[0] for line in terms}
        self.classes = list(dict.fromkeys(line[0] for line in terms))
        if not self.classes:
            raise InputError(f"{path} holds no words")

    def class_of(self, term: str) -> str | None:
        term = " ".join(term.lower().replace("_", " ").split())
        return next((self._class_of[form] for form in _forms(term) if form in self._class_of), None)

    def mentions(self, text: str) -> list[Mention]:
        tokens = list(_TOKEN.finditer(text))
        words = [token[0].lower() for token in tokens]
        found: list[tuple[str, Mention]] = []
        index = 0
        while index < len(words):
            term, span = words[index], 1
            for pair in _forms(" ".join(words[index : index + 2])) if index + 1 < len(words) else ():
                if pair in _PAIRS or pair in self._class_of:
                    term, span = _PAIRS.get(pair, pair), 2
                    break
            if name := self.class_of(term):
                found.append((term, Mention(name, tokens[index].start(), tokens[index + span - 1].end())))
            index += span
        has_toilet = any("toilet" in _forms(term) for term, _ in found)
        return [mention for term, mention in found if not (has_toilet and "seat" in _forms(term))]


@cache
def _forms(term: str) -> tuple[str, ...]:
    """The term as written, and as it would be if its last word is a plural."""
    *others, last = term.split(" ")
    # The library alone makes "ty" of "ties", so the regular plural is tried as well.
    singulars = (last, singularize(last), last.removesuffix("s"))
    return tuple(" ".join([*others, singular]) for singular in singulars)
