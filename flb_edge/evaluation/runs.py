"""A run's folder: its settings, and one line for each answer, written as it is made."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from flb_edge.errors import FLBError, UsageError
from flb_edge.store.atomic import write_atomically

FORMAT = 1
SETTINGS, ANSWERS = "settings.json", "answers.jsonl"


@dataclass(frozen=True)
class Result:
    """What one arm said about one photo."""

    id: str
    arm: str
    seed: int
    source: str  # a digest of the photo and its questions
    answers: list[str]
    tokens: int
    entropy: list[float]  # for each word of the first answer
    stepped_down: bool = False  # from grounded to flb


class Journal:
    """JSON Lines that are only ever appended to. A line that a kill cut short does not count."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def read(self) -> list[Any]:
        lines = self._path.read_bytes().split(b"\n")[:-1] if self._path.exists() else []
        try:
            return [json.loads(line) for line in lines if line.strip()]
        except ValueError as error:
            raise FLBError(f"{self._path} is damaged: {error}") from error

    def append(self, value: object) -> None:
        with self._path.open("a+b") as file:
            file.seek(max(0, file.tell() - 1))
            if file.read(1) not in (b"", b"\n"):
                file.seek(0)
                file.truncate(file.read().rfind(b"\n") + 1)
            file.write(json.dumps(value, separators=(",", ":")).encode() + b"\n")


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._journal = Journal(folder / ANSWERS)

    def settings(self) -> dict[str, Any]:
        try:
            settings = dict(json.loads((self.folder / SETTINGS).read_bytes()))
            if settings.pop("format") > FORMAT:
                raise FLBError(f"{self.folder} was made by a newer flb-edge; upgrade to use it")
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise FLBError(f"{self.folder} has no readable {SETTINGS}, so it is not a run") from error
        return settings

    def results(self) -> list[Result]:
        try:
            return [Result(**fields) for fields in self._journal.read()]
        except TypeError as error:
            raise FLBError(f"{self.folder / ANSWERS} holds a line that is not an answer") from error

    def save(self, result: Result) -> None:
        self._journal.append(asdict(result))

    @contextmanager
    def continued(self, settings: Mapping[str, Any]) -> Iterator[None]:
        """Start or resume. Only one process at a time, and only with the settings that it began with."""
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(self.folder / ".lock", timeout=0):
                self._agree_on(settings)
                yield
        except Timeout as error:
            raise FLBError(f"another process is writing to {self.folder}") from error

    def _agree_on(self, settings: Mapping[str, Any]) -> None:
        before: dict[str, Any] = {}
        if self._journal.read():
            before = self.settings()
        elif (self.folder / SETTINGS).exists():
            self.settings()  # somebody else's file of that name must not be replaced
        for name, value in settings.items():
            if before.get(name, value) != value:
                raise UsageError(
                    f"{self.folder} has {name} {before[name]!r}, not {value!r}; use another --out"
                )
        text = json.dumps({"format": FORMAT, **before, **settings}, indent=2)
        write_atomically(self.folder / SETTINGS, f"{text}\n".encode())
