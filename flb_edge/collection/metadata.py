"""metadata.jsonl, as the image-folder loader of `datasets` reads it. Shards take turns under a lock."""

import json
import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

from filelock import FileLock

from flb_edge.atomic import write_atomically
from flb_edge.caption import Caption
from flb_edge.collection.sidecars import Sidecars
from flb_edge.collection.walk import Photo
from flb_edge.errors import FLBError, InputError
from flb_edge.options import WriteOptions

NAME = "metadata.jsonl"
_OUR_START = b'{"file_name": "'


class MetadataFile:
    """Knows which photos have a row and which have a text, and rereads only what others have added."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.has_text: dict[str, bool] = {}
        self._identity: tuple[int, bytes] | None = None
        self._end = 0  # of the last whole row
        self.refresh()

    def refresh(self) -> None:
        if not self.path.exists():
            self.has_text, self._end = {}, 0
            return
        with self.path.open("rb") as file:
            if self._identity != self._identify(file):
                self.has_text, self._end = {}, 0
            file.seek(self._end)
            for line, row in self._rows(file.read()):
                self._end += len(line)
                if row:
                    key = _key(row["file_name"])
                    self.has_text[key] = self.has_text.get(key, False) or bool(
                        str(row.get("text") or "").strip()
                    )
            self._identity = self._identify(file)

    def store(self, name: str, text: str, overwrite: bool) -> bool:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path.with_name(f".{NAME}.lock")):
            self.refresh()
            if _key(name) not in self.has_text:
                self._append(_line({"file_name": name, "text": text}))
            elif overwrite or not self.has_text[_key(name)]:
                self._replace(name, text)
            else:
                return False
        return True

    def _identify(self, file: Any) -> tuple[int, bytes]:
        """Changes if the file is replaced, or edited so that the rows already read have moved."""
        file.seek(max(0, self._end - 256))
        return os.fstat(file.fileno()).st_ino, file.read(min(256, self._end))

    def _append(self, line: bytes) -> None:
        if not self._end:  # the loader fails on an empty file, so the first row arrives with it
            write_atomically(self.path, line)
            return
        with self.path.open("r+b", buffering=0) as file:
            file.truncate(self._end)  # a row that a power cut left unfinished
            file.seek(self._end - 1)
            line = line if file.read(1) == b"\n" else b"\n" + line
            try:
                while line:
                    line = line[file.write(line) :]
                os.fsync(file.fileno())
            except BaseException:
                file.truncate(self._end)
                raise

    def _replace(self, name: str, text: str) -> None:
        lines = [
            _line(row | {"text": text}) if row and _key(row["file_name"]) == _key(name) else line
            for line, row in self._rows(self.path.read_bytes())
        ]
        write_atomically(self.path, b"".join(lines))
        self._identity = None

    def _rows(self, data: bytes) -> Iterator[tuple[bytes, dict[str, Any] | None]]:
        for line in data.splitlines(keepends=True):
            try:
                text = line.decode("utf-8-sig")
                row = json.loads(text) if text.strip() else None
            except ValueError:
                if not line.endswith(b"\n") and line[: len(_OUR_START)] == _OUR_START[: len(line)]:
                    return
                row = {}
            if row is not None and not (isinstance(row, dict) and isinstance(row.get("file_name"), str)):
                raise FLBError(
                    f"{self.path} is left untouched: {line[:40]!r} is not UTF-8 JSON with a file_name"
                )
            yield line, row


class MetadataSidecars(Sidecars):
    def __init__(self, options: WriteOptions, model: str) -> None:
        super().__init__(options, model)
        self._files: dict[str, MetadataFile] = {}

    def target(self, photo: Photo) -> str:
        return os.path.join(self.options.out_dir or photo.root, NAME)  # noqa: PTH118

    def claim(self, photo: Photo) -> str:
        return self.output(photo)

    def wants_caption(self, photo: Photo) -> bool:
        if photo.name.encode(errors="replace").decode() != photo.name:
            raise InputError("its name is not valid Unicode, so JSON cannot hold it")
        folders = photo.name.split("/")[:-1]
        # A folder that was once captioned by itself has a file of its own, which the loader prefers.
        places = [
            ("/".join([photo.root or ".", *folders[:n]]), photo.name.split("/", n)[n])
            for n in range(len(folders) + 1)
        ]
        places += [(self.options.out_dir, photo.name)] if self.options.out_dir else []
        has_text = any(self._file(folder).has_text.get(_key(name)) for folder, name in places)
        return self.options.overwrite or not has_text

    def write(self, photo: Photo, caption: Caption) -> bool:
        file = self._file(self.options.out_dir or photo.root or ".")
        return file.store(photo.name, self.line(caption), self.options.overwrite)

    def _file(self, folder: str) -> MetadataFile:
        if folder not in self._files:
            self._files[folder] = MetadataFile(Path(folder, NAME))
        return self._files[folder]


def _key(name: str) -> str:
    plain = PureWindowsPath(name).as_posix() if "\\" in name else name
    return unicodedata.normalize("NFC", plain.removeprefix("./"))


def _line(row: dict[str, Any]) -> bytes:
    return json.dumps(row, ensure_ascii=False).encode(errors="replace") + b"\n"
