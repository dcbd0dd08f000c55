"""One metadata.jsonl. Rows are appended under a lock, and nobody else's bytes are changed."""

import json
import os
import posixpath
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from flb_edge.errors import FLBError
from flb_edge.store.atomic import check_writable, locked, read_if_there, update

Row = dict[str, Any]
_TAIL = 256
_BEFORE_KEY, _BEFORE_VALUE = re.compile(r"[\ufeff\s]*[{,]\s*(?=\")"), re.compile(r"\s*:\s*")


class MetadataFile:
    """Knows which photos have a row and which have a text, and rereads only what others have added."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.has_text: dict[str, bool] = {}
        self.columns: set[str] = set()
        # Where we are appending, and what. It proves that a row which a crash cut off is ours.
        self._journal = self.path.with_name(f".{path.name}.appending")
        self._identity: tuple[int, bytes] | None = None
        self._end = self._lines = 0  # of the whole rows
        self.refresh()

    def refresh(self) -> None:
        try:
            self._read_on()
        except FLBError:  # an editor may have moved the rows as we read them
            self._identity = None
            self._read_on()

    def store(self, name: str, text: str, overwrite: bool) -> bool:
        with locked(self.path.parent):
            check_writable(self.path)
            self._remove_our_torn_row()
            self.refresh()
            if not self._end or key(name) in self.has_text:  # the loader fails on an empty file
                self._identity = None
                return update(self.path, lambda data: self._with_text(data or b"", name, text, overwrite))
            self._append(_line(name, text))
        return True

    def _read_on(self) -> None:
        if not self.path.exists():
            self.has_text, self._end, self._lines = {}, 0, 0
            return
        with self.path.open("rb") as file:
            inode, tail = identity = self._identify(file)
            if self._identity != identity:
                self.has_text, self._end, self._lines, tail = {}, 0, 0, b""
            for line, row in self._rows(data := self._unread(file), self._lines):
                self._end, self._lines = self._end + len(line), self._lines + line.endswith((b"\n", b"\r"))
                if row:
                    self.columns.update(row)
                    name = key(row["file_name"])
                    self.has_text[name] = self.has_text.get(name, False) or _has_text(row)
            self._identity = (
                inode,
                (tail + data[-_TAIL:])[-_TAIL:],
            )  # of what was read, not of what is there now

    def _identify(self, file: IO[bytes]) -> tuple[int, bytes]:
        """Changes if the file is replaced, or edited so that the rows already read have moved."""
        file.seek(max(0, self._end - _TAIL))
        return os.fstat(file.fileno()).st_ino, file.read(min(_TAIL, self._end))

    def _unread(self, file: IO[bytes]) -> bytes:
        """Without the lock, since the folder may be read-only. So another run can be in mid-row."""
        while True:
            size = os.fstat(file.fileno()).st_size
            end = self._start_of_our_torn_row(file) or size
            file.seek(self._end)
            data = file.read(max(0, end - self._end))
            if size == os.fstat(file.fileno()).st_size:
                return data

    def _start_of_our_torn_row(self, file: IO[bytes]) -> int | None:
        start, _, ours = (read_if_there(self._journal) or b"").partition(b" ")
        if not start.isdigit():
            return None
        file.seek(int(start))
        rest = file.read()
        written = rest.rstrip(b"\0")  # as a power cut can leave it
        is_torn = rest and len(rest) <= len(ours) and ours.startswith(written) and written != ours
        return int(start) if is_torn else None

    def _remove_our_torn_row(self) -> None:
        if self._journal.exists() and self.path.exists():
            with self.path.open("r+b") as file:
                if start := self._start_of_our_torn_row(file):
                    file.truncate(start)
        self._journal.unlink(missing_ok=True)

    def _append(self, line: bytes) -> None:
        with self.path.open("a+b", buffering=0) as file:
            start = file.seek(-1, os.SEEK_END) + 1
            line = line if file.read(1) == b"\n" else b"\n" + line
            try:
                with self._journal.open("xb") as journal:
                    journal.write(b"%d %b" % (start, line))
                    journal.flush()
                    os.fsync(journal.fileno())
                while line:
                    line = line[file.write(line) :]
                os.fsync(file.fileno())
            finally:
                self._remove_our_torn_row()

    def _with_text(self, data: bytes, name: str, text: str, overwrite: bool) -> bytes | None:
        rows = list(self._rows(data, 0))
        own = {n: row for n, (_, row) in enumerate(rows) if row and key(row["file_name"]) == key(name)}
        if not own:
            return data + b"\n" * (data[-1:] not in b"\n") + _line(name, text)
        if any(map(_has_text, own.values())) and not overwrite:
            return None
        return b"".join(_set_text(line, text) if n in own else line for n, (line, _) in enumerate(rows))

    def _rows(self, data: bytes, lines_before: int) -> Iterator[tuple[bytes, Row | None]]:
        for number, line in enumerate(data.splitlines(keepends=True), lines_before + 1):
            try:
                yield line, _parse(line)
            except ValueError as error:
                raise FLBError(f"{self.path} is left untouched: line {number} {error}") from error


def key(name: str) -> str:
    """Alike for the spellings that lead to one file."""
    return unicodedata.normalize("NFC", posixpath.normpath(name.replace("\\", "/")))


def _parse(line: bytes) -> Row | None:
    try:
        text = line.decode().removeprefix("\ufeff")
        if not text.strip():
            return None
        row = json.loads(text)
    except UnicodeDecodeError as error:
        raise ValueError("is not UTF-8") from error
    except json.JSONDecodeError as error:
        raise ValueError(f"is not one JSON object ({error.msg}: column {error.colno})") from error
    if not isinstance(row, dict) or not isinstance(row.get("file_name"), str):
        raise ValueError("has no file_name")
    if not isinstance(row.get("text"), str | None):
        raise ValueError("has a text that is not a string, and the loader cannot mix it with ours")
    return row


def _has_text(row: Row) -> bool:
    return bool((row.get("text") or "").strip())


def _line(name: str, text: str) -> bytes:
    return json.dumps({"file_name": name, "text": text}, ensure_ascii=False).encode(errors="replace") + b"\n"


def _set_text(line: bytes, text: str) -> bytes:
    """Writing the row anew would change how its other values are spelled, and round its numbers."""
    row, value, decoder = line.decode(), json.dumps(text, ensure_ascii=False), json.JSONDecoder()
    end, place = 0, None
    while before := _BEFORE_KEY.match(row, end):
        name, end = decoder.raw_decode(row, before.end())
        start = end + len(_BEFORE_VALUE.findall(row, end)[0])
        end = decoder.raw_decode(row, start)[1]
        place = (start, end) if name == "text" else place
    new = (
        f"{row[: place[0]]}{value}{row[place[1] :]}" if place else f'{row[:end]}, "text": {value}{row[end:]}'
    )
    return new.encode(errors="replace")
