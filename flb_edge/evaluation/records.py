"""Reads JSON and JSON Lines as people save them, and says where a bad value is."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

from flb_edge.errors import InputError

_GAP = re.compile(r"[\s,\ufeff]*")


def read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not Unicode text; save it as UTF-8") from error


class Record:
    """One JSON object. Field names match in any letter case."""

    def __init__(self, fields: object, place: str) -> None:
        if not isinstance(fields, dict):
            raise InputError(f"{place}: expected an object in braces")
        self.fields = {str(key).strip().lower(): value for key, value in fields.items() if value is not None}
        self.place = place

    def has(self, *names: str) -> bool:
        return any(name in self.fields for name in names)

    def value(self, *names: str) -> Any:
        for name in names:
            if name in self.fields:
                return self.fields[name]
        raise self.error(f"there is no {' or '.join(names)} field")

    def text(self, *names: str) -> str:
        value = self.value(*names)
        if isinstance(value, dict | list | bool):
            raise self.error(f"{names[0]} must be text")
        return str(value)

    def id(self, *names: str) -> str:
        """7, 7.0, "7" and "007" are the same id."""
        return re.sub(r"^0*(\d+?)(\.0+)?$", r"\1", self.text(*names).strip())

    def texts(self, *names: str, separators: str | None = None) -> list[str]:
        value = self.value(*names)
        if isinstance(value, str):
            value = re.split(f"[{separators}]", value) if separators else [value]
        if not isinstance(value, list) or not all(isinstance(entry, str) for entry in value):
            raise self.error(f"{names[0]} must be a list of texts")
        return [entry.strip() for entry in value if entry.strip()]

    def records(self, name: str) -> list["Record"]:
        if not isinstance(entries := self.value(name), list):
            raise self.error(f"{name} must be a list")
        return [Record(entry, f"{self.place}, {name} {number}") for number, entry in enumerate(entries, 1)]

    def photo(self, folder: Path, *names: str) -> Path:
        return folder / PureWindowsPath(self.text(*names).strip()).as_posix()

    def error(self, message: str) -> InputError:
        return InputError(f"{self.place}: {message}")


def read_records(path: Path) -> list[Record]:
    """One object a line, objects spread over lines, or one list of objects."""
    records = list(_parse(read_text(path), path))
    if not records:
        raise InputError(f"{path} holds no records")
    return records


def by_id(records: Iterable[Record], *names: str) -> dict[str, Record]:
    found: dict[str, Record] = {}
    for record in records:
        if found.setdefault(key := record.id(*names), record) is not record:
            raise record.error(f"{key} appears twice")
    return found


def _parse(text: str, path: Path) -> Iterator[Record]:
    decoder = json.JSONDecoder(strict=False)
    line, counted, end = 1, 0, 0
    while (gap := _GAP.match(text, end)) and (start := gap.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(f"{path}, line {error.lineno}: not valid JSON ({error.msg})") from error
        except (RecursionError, ValueError) as error:
            raise InputError(f"{path}, line {line}: a value is too long or too deeply nested") from error
        if isinstance(value, list):
            yield from (Record(entry, f"{path}, entry {number}") for number, entry in enumerate(value, 1))
        else:
            yield Record(value, f"{path}, line {line}")
