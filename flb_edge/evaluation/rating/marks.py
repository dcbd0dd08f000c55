"""What a rater said of one system's caption for one picture, and the file that keeps such marks."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flb_edge.errors import InputError, UsageError
from flb_edge.evaluation.records import Record, read_records
from flb_edge.store.atomic import write_atomically

FALSE_KINDS = ("object", "attribute", "relation", "text", "medium")
RATERS = ("model", "person")


@dataclass(frozen=True)
class Sentence:
    text: str
    false_claims: tuple[str, ...] = ()  # the kind of each, the worst first
    filler: bool = False


@dataclass(frozen=True)
class Mark:
    file: str
    system: str
    sentences: tuple[Sentence, ...]
    subject: bool
    keep: bool
    rank: int  # 1 is the most wanted, and ties share a number
    rater: str | None = None
    kind: str | None = None  # of picture

    def as_json(self) -> dict[str, object]:
        sentences = [
            {
                "text": each.text,
                "false": next(iter(each.false_claims), None),
                "false_claims": each.false_claims,
                "filler": each.filler,
            }
            for each in self.sentences
        ]
        return vars(self) | {"sentences": sentences}


def write_marks(path: Path, marks: Iterable[Mark]) -> None:
    if path.exists():
        try:
            read_marks(path)
        except InputError as error:
            raise UsageError(f"{path} exists and holds no marks, so it is left alone") from error
    write_atomically(path, "".join(json.dumps(mark.as_json()) + "\n" for mark in marks).encode())


def read_marks(path: Path) -> list[Mark]:
    marks: dict[tuple[str, str], Mark] = {}
    for record in read_records(path):
        mark = Mark(
            record.text("file"),
            record.text("system"),
            tuple(map(_sentence, record.records("sentences"))),
            _typed(record, "subject", bool),
            _typed(record, "keep", bool),
            _typed(record, "rank", int),
            *(record.text(name) if record.has(name) else None for name in ("rater", "kind")),
        )
        if mark.rater not in (*RATERS, None):
            raise record.error(f"rater must be {' or '.join(RATERS)}")
        if marks.setdefault((mark.file, mark.system), mark) is not mark:
            raise record.error(f"{mark.system} is marked twice for {mark.file}")
    return list(marks.values())


def _sentence(record: Record) -> Sentence:
    claims = record.texts("false_claims", "false") if record.has("false_claims", "false") else []
    if unknown := set(claims) - set(FALSE_KINDS):
        raise record.error(f"{min(unknown)} is none of {', '.join(FALSE_KINDS)}")
    return Sentence(record.text("text"), tuple(claims), _typed(record, "filler", bool))


def _typed(record: Record, name: str, expected: type) -> Any:
    if type(value := record.value(name)) is not expected:
        raise record.error(f"{name} must be {'true or false' if expected is bool else 'a whole number'}")
    return value
