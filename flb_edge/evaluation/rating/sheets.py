"""Writes the sheets that raters get, and the key that turns their answers back into systems' marks."""

import filecmp
import json
import random
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib.resources import files
from pathlib import Path
from string import ascii_uppercase
from tempfile import TemporaryDirectory

from flb_edge.decoding.text.sentences import split_sentences, without_controls
from flb_edge.errors import InputError, UsageError
from flb_edge.evaluation.rating.answers import Captions, read_answers
from flb_edge.evaluation.rating.marks import Mark
from flb_edge.evaluation.records import Record, read_records
from flb_edge.media.images import load_photo
from flb_edge.store.atomic import write_atomically

FORMAT = 1
MAX_SIDE = 1024
_SHEET = "sheet.json"  # captions.txt again, for checking answers


@dataclass
class Picture:
    path: Path
    captions: dict[str, str] = field(default_factory=dict)  # by system


def read_captions(systems: Mapping[str, Path], photos: Path | None) -> list[Picture]:
    """Pictures are matched by their files' names, since systems may have run in different folders."""
    if len(systems) > len(ascii_uppercase):
        raise UsageError(f"a round takes at most {len(ascii_uppercase)} systems")
    pictures: dict[str, Picture] = {}
    for system, source in systems.items():
        for record in read_records(source):
            path = record.photo(Path(), "file")
            path = photos / path.name if photos else path
            if record.has("error"):  # to leave it out would flatter the system
                raise record.error(f"{path.name} has an error in place of a caption")
            if not path.is_file():
                raise record.error(f"there is no picture {path}; name its folder with --photos")
            picture = pictures.setdefault(path.name, Picture(path))
            if system in picture.captions:
                raise record.error(f"the name {path.name} appears twice")
            if not filecmp.cmp(path, picture.path):
                raise record.error(f"{path} and {picture.path} are different pictures with one name")
            picture.captions[system] = " ".join(without_controls(record.text("caption")).split())
    return [pictures[name] for name in sorted(pictures)]


def write_sheets(pictures: list[Picture], out: Path, key: Path, size: int, seed: int) -> list[Path]:
    if key.resolve().is_relative_to(out.resolve()):
        raise UsageError(f"the key must lie outside {out}, where raters would see it")
    if taken := [path for path in (out, key) if path.exists()]:
        raise UsageError(f"{taken[0]} exists, and may belong to another round, so it is left alone")
    chance = random.Random(seed)
    shuffled = chance.sample(pictures, len(pictures))
    # Numbers run on across sheets, so that answers put in the wrong folder are refused.
    numbered = [(f"{number:03}", picture) for number, picture in enumerate(shuffled, 1)]
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=out.parent) as scratch:  # a bad picture leaves no half-made round
        unfinished = Path(scratch, "sheets")
        sheets = [
            _write_sheet(unfinished / f"sheet-{start // size + 1}", numbered[start : start + size], chance)
            for start in range(0, len(numbered), size)
        ]
        write_atomically(key, json.dumps({"format": FORMAT, "seed": seed, "sheets": sheets}).encode())
        unfinished.rename(out)
    return [out / str(sheet["name"]) for sheet in sheets]


def _write_sheet(
    folder: Path, pictures: list[tuple[str, Picture]], chance: random.Random
) -> dict[str, object]:
    """Returns the sheet's part of the key."""
    folder.mkdir(parents=True)
    shown, hidden, lines = [], [], []
    for number, picture in pictures:
        load_photo(picture.path, max_side=MAX_SIDE).save(folder / f"{number}.png", compress_level=1)
        texts = sorted(set(picture.captions.values()))
        letters = dict(zip(chance.sample(texts, len(texts)), ascii_uppercase, strict=False))
        captions = {letter: split_sentences(text) if text else [] for text, letter in letters.items()}
        shown.append({"number": number, "captions": list(captions.values())})
        systems = [{"name": name, "letter": letters[text]} for name, text in picture.captions.items()]
        hidden.append(shown[-1] | {"file": picture.path.name, "systems": systems})
        lines.append(f"{number}.png")
        for letter, sentences in captions.items():
            lines += [f"{letter}{n} {text}" for n, text in enumerate(sentences, 1)] or [f"{letter} is empty"]
        lines.append("")
    (folder / "instructions.md").write_bytes((files(__package__) / "instructions.md").read_bytes())
    (folder / "captions.txt").write_text("\n".join(lines), encoding="utf-8", errors="replace")
    (folder / _SHEET).write_text(json.dumps(shown), encoding="utf-8")
    return {"name": folder.name, "pictures": hidden}


def blind_marks(sheet: Path) -> list[Mark]:
    return read_answers(sheet, _captions(read_records(sheet / _SHEET)))


def unblinded_marks(out: Path, key: Path) -> list[Mark]:
    content = read_records(key)[0]
    if content.value("format") != FORMAT:
        raise content.error("this key is of a format that this release cannot read")
    marks = []
    for sheet in content.records("sheets"):
        folder, pictures = out / sheet.text("name"), sheet.records("pictures")
        if _captions(pictures) != _captions(read_records(folder / _SHEET)):
            raise InputError(f"{key} is not the key of {folder}")
        blind = {(mark.file, mark.system): mark for mark in blind_marks(folder)}
        for picture in pictures:
            for system in picture.records("systems"):
                if not (mark := blind.get((picture.text("number"), system.text("letter")))):
                    raise system.error("no caption has this letter")
                marks.append(replace(mark, file=picture.text("file"), system=system.text("name")))
    return sorted(marks, key=lambda mark: mark.file)


def _captions(pictures: list[Record]) -> dict[str, Captions]:
    found: dict[str, Captions] = {}
    for picture in pictures:
        captions = picture.value("captions")
        if not isinstance(captions, list) or not all(isinstance(each, list) for each in captions):
            raise picture.error("captions must be lists of sentences")
        found[picture.text("number")] = dict(zip(ascii_uppercase, captions, strict=False))
    return found
