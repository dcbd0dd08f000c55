"""Reads a rater's answers, in the format that instructions.md teaches. It needs no key."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from flb_edge.errors import InputError
from flb_edge.evaluation.rating.marks import FALSE_KINDS, RATERS, Mark, Sentence
from flb_edge.evaluation.records import read_text

ANSWERS = "answers.txt"
Captions = Mapping[str, Sequence[str]]  # one picture's: letter -> sentences
_KINDS = {kind[0]: kind for kind in FALSE_KINDS}


def read_answers(sheet: Path, pictures: Mapping[str, Captions]) -> list[Mark]:
    """Blind marks: a picture's number stands for its file, and a letter for the system."""
    path = sheet / ANSWERS
    lines = [
        (f"{path}, line {number}", line.strip().lower())
        for number, line in enumerate(read_text(path).splitlines(), 1)
        if line.strip() and not line.lstrip().startswith(("#", "```"))
    ]
    header = re.fullmatch(rf"rater\s*:\s*({'|'.join(RATERS)})", lines[0][1]) if lines else None
    if not header:
        raise InputError(f'{path}: the first line must be "rater: model" or "rater: person"')
    numbers = {number.lstrip("0"): number for number in pictures}
    marks: dict[str, list[Mark]] = {}
    for place, line in lines[1:]:
        start = re.match(r"0*(\d+)(?:\.png)?\s*:?", line)
        if not start or start[1] not in numbers:
            raise InputError(f"{place}: it must begin with the number of a picture on this sheet")
        number = numbers[start[1]]
        try:
            if number in marks:
                raise InputError("it is answered twice")
            marks[number] = _picture(number, line[start.end() :], pictures[number], header[1])
        except InputError as error:
            raise InputError(f"{place}, picture {number}: {error}") from error
    if missing := [number for number in pictures if number not in marks]:
        raise InputError(f"{path}: picture {missing[0]} has no answer ({len(missing)} missing in all)")
    return [mark for each in marks.values() for mark in each]


def _picture(number: str, line: str, captions: Captions, rater: str) -> list[Mark]:
    *parts, ranking = line.rstrip("; ").split(";")
    places = [
        (letter.strip(), rank)
        for rank, tied in enumerate(ranking.upper().split(">"), 1)
        for letter in tied.split("=")
    ]
    if sorted(letter for letter, _ in places) != sorted(captions):
        raise InputError(f"the line must end with a ranking that has each of {', '.join(captions)} once")
    ranks, marks = dict(places), {}
    for part in parts:
        found = re.fullmatch(r"\s*([a-z])\s+(keep|edit|miss)\b(.*)", part)
        if not found:
            raise InputError(f'"{part.strip()[:40]}" must begin with a letter and keep, edit or miss')
        letter, verdict, faults = found[1].upper(), found[2], found[3].replace(",", " ").split()
        if letter not in captions:
            raise InputError(f"there is no caption {letter}")
        if letter in marks:
            raise InputError(f"caption {letter} is marked twice")
        if verdict == "keep" and (faults or not captions[letter]):
            raise InputError(f"caption {letter} cannot be kept, since it has a fault or is empty")
        sentences = _sentences(letter, captions[letter], faults)
        marks[letter] = Mark(
            number, letter, sentences, verdict != "miss", verdict == "keep", ranks[letter], rater
        )
    if missing := captions.keys() - marks.keys():
        raise InputError(f"caption {min(missing)} has no verdict")
    return list(marks.values())


def _sentences(letter: str, texts: Sequence[str], faults: Sequence[str]) -> tuple[Sentence, ...]:
    codes = {str(number): "" for number in range(1, len(texts) + 1)}
    for fault in faults:
        if not (found := re.fullmatch(rf"(\d+)([{''.join(_KINDS)}f]+)", fault)):
            raise InputError(
                f'caption {letter}: "{fault[:40]}" must be a number, then {", ".join(_KINDS)} or f'
            )
        if found[1] not in codes:
            raise InputError(f"caption {letter} has no sentence {found[1]}")
        codes[found[1]] += found[2]
        if "f" in codes[found[1]] and codes[found[1]] != "f":
            raise InputError(f"sentence {letter}{found[1]}: filler is true, so f goes with no other letter")
    return tuple(
        Sentence(text, tuple(_KINDS[each] for each in code if each != "f"), code == "f")
        for text, code in zip(texts, codes.values(), strict=True)
    )
