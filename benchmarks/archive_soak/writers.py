"""Each writer is the real command with the tests' tiny model, forked from this process to save start-up."""

import io
import json
import os
import random
import signal
import sys
import threading
import traceback
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout, suppress
from importlib import import_module
from itertools import count
from pathlib import Path

from tqdm import tqdm

from benchmarks.archive_soak.archive import KINDS, Archive
from benchmarks.archive_soak.photos import Photos
from flb_edge.commands.main import main

WRITERS = 3
_PATIENCE = 120  # seconds, after which a writer counts as hung


class Soak:
    def __init__(self, folder: Path, seed: int) -> None:
        self.folder, self.chance = folder, random.Random(seed)
        self.model = import_module("tests.support.tiny_llava").write_pair(folder / "model")[0]
        self.counts = Counter(captions=0, edits=0)
        self.kills = dict.fromkeys((*KINDS, "embedded"), 0)
        self.faults: Counter[str] = Counter()
        self._numbers = count()

    def run(self, kills: int) -> dict[str, object]:
        # Forks would share tqdm's own lock, and so take turns without ours.
        tqdm.set_lock(threading.RLock())
        tqdm.monitor_interval = 0
        for kind, archive in self._next_archives("warm"):
            with suppress(SystemExit), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
                main(self._arguments(archive.root / "sub", kind))
        share = kills // len(self.kills)
        while min(self.kills.values()) < share:
            jobs = self._next_archives(str(next(self._numbers)))
            for kind, archive in jobs:
                if self.kills[kind] < share:
                    self._caption(archive, kind, share)
            for archive in {archive for _, archive in jobs}:
                self.faults.update(archive.faults)
                self.counts.update(captions=len(archive.ours), edits=archive.edits)
        return {"kills": self.kills, **self.counts, "writers": WRITERS, "faults": dict(self.faults)}

    def _next_archives(self, name: str) -> list[tuple[str, Archive | Photos]]:
        archive = Archive(self.folder / name, self.chance)
        photos = Photos(self.folder / f"{name}-embedded", self.chance)
        return [("embedded", photos), *((kind, archive) for kind in KINDS)]

    def _caption(self, archive: Archive | Photos, kind: str, kills: int) -> None:
        """Until a writer has been through the whole archive."""
        running: dict[int, Path] = {}
        is_finished, log = False, archive.root.with_suffix(f".{kind}.log")
        while running or not is_finished:
            while len(running) < WRITERS and not is_finished:
                folder = archive.root / self.chance.choice(["", "", "", "sub"])
                is_doomed = self.kills[kind] + len(running) < kills
                running[self._start(self._arguments(folder, kind), log, is_doomed)] = folder
            pid, status = os.wait()
            folder, code = running.pop(pid), os.waitstatus_to_exitcode(status)
            if code == -signal.SIGKILL:
                self.kills[kind] += 1
                if not is_finished and self.chance.random() < 0.3:
                    archive.edit(kind)
            else:
                is_finished = is_finished or folder == archive.root
                self.faults.update([f"{kind}: a writer ended with status {code}"] if code else [])
            archive.check(kind, is_finished=False)
        archive.check(kind, is_finished=True)
        records = map(json.loads, log.read_text(encoding="utf-8").splitlines())
        reports = Counter(record["file"] for record in records if "caption" in record)
        self.faults.update(f"{kind}: reported twice" for times in reports.values() if times > 1)

    def _arguments(self, folder: Path, kind: str) -> list[str]:
        """The prefix makes each writer's captions its own, so that a second one shows."""
        options = f"--recursive --write {kind} --json --device cpu --threads 1 --max-tokens 6".split()
        prefix = f"writer{next(self._numbers)}"
        return ["caption", str(folder), "--model", str(self.model), "--prefix", prefix, *options]

    def _start(self, arguments: list[str], log: Path, is_doomed: bool) -> int:
        chance = random.Random(self.chance.random())
        if pid := os.fork():
            return pid
        said = io.StringIO()
        try:
            sys.stdout, sys.stderr = log.open("a", encoding="utf-8"), said
            signal.alarm(_PATIENCE)
            if is_doomed:
                _plan_death(chance)
            main(arguments)
        except SystemExit as end:
            if end.code:
                print(said.getvalue(), file=sys.__stderr__, flush=True)
            os._exit(int(end.code or 0))
        except BaseException:
            traceback.print_exc(file=sys.__stderr__)
        os._exit(99)


def _plan_death(chance: random.Random) -> None:
    """At a random time, which seldom falls within a write; or at a random call soon after a write begins."""
    if chance.random() < 0.3:
        threading.Timer(chance.uniform(0, 1), _die).start()
        return
    openings, calls = count(-chance.randrange(12)), count(-chance.randrange(400))

    def on_event(event: str, arguments: tuple[object, ...]) -> None:
        flags = arguments[2] if event == "open" else 0
        if isinstance(flags, int) and flags & (os.O_WRONLY | os.O_RDWR) and next(openings) == 0:
            sys.setprofile(lambda *_: None if next(calls) else _die())

    sys.addaudithook(on_event)


def _die() -> None:
    os.kill(os.getpid(), signal.SIGKILL)
