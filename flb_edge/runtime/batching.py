"""Many images through one model: a few are read ahead, several decode together, and order is kept."""

import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING, Generic, TypeVar

from PIL import Image

from flb_edge.decoding.methods import describe, plan_for, views_for
from flb_edge.decoding.writing import Written
from flb_edge.errors import InputError
from flb_edge.images import WORKING_SIDE, ImageSource, load_image
from flb_edge.options import CaptionOptions, Profile

if TYPE_CHECKING:
    from flb_edge.engine.batch import Task
    from flb_edge.engine.model import Model

Source = TypeVar("Source", bound=ImageSource)
_READ_AHEAD = 2
WIDTH = 12  # more gains little, and all of them are lost if the process is killed


@dataclass(eq=False)
class Entry(Generic[Source]):
    source: Source
    image: Future[Image.Image] | None
    started: float = field(default_factory=time.perf_counter)
    outcome: Written | InputError | None = None


class Batch(Generic[Source]):
    """If `run` fails, it can be run again on another model, and goes on where it stopped."""

    def __init__(self, sources: Iterable[Source], options: CaptionOptions, profile: Profile) -> None:
        self._sources, self._options, self._profile = iter(sources), options, profile
        self._reader = ThreadPoolExecutor(1, "flb-edge-reader")
        self._ahead: deque[Entry[Source]] = deque()
        self._begun: deque[Entry[Source]] = deque()

    def run(self, model: "Model") -> Generator[Entry[Source], None, None]:
        from flb_edge.engine.batch import run_tasks

        owners: dict[Task[Written], Entry[Source]] = {}

        def tasks() -> Iterator[list["Task[Written]"]]:
            for entry in chain([entry for entry in self._begun if entry.outcome is None], self._entries()):
                try:
                    owners[task := self._task(model, entry)] = entry
                except InputError as error:  # a copy, since its traceback holds on to the file's bytes
                    entry.outcome, entry.image = InputError(*error.args), None
                else:
                    yield [task]

        with closing(run_tasks(model, tasks(), WIDTH)) as outcomes:
            for task, outcome in outcomes:
                owners.pop(task).outcome = outcome
                yield from self._finished()
        yield from self._finished()

    def close(self) -> None:
        self._reader.shutdown(cancel_futures=True)

    def _entries(self) -> Iterator[Entry[Source]]:
        while True:
            for source in self._sources:
                self._ahead.append(
                    Entry(source, self._reader.submit(load_image, source, max_side=WORKING_SIDE))
                )
                if len(self._ahead) > _READ_AHEAD:
                    break
            if not self._ahead:
                return
            self._begun.append(self._ahead.popleft())
            yield self._begun[-1]

    def _task(self, model: "Model", entry: Entry[Source]) -> "Task[Written]":
        from flb_edge.engine.batch import Task

        assert entry.image is not None
        options, views = self._options, views_for(self._options)
        scene = model.look(entry.image.result(), options.detail)
        adapts = options.method == "adapt"
        if not adapts:  # the evaluator needs the pixels
            scene.settle_on(views)
        if model.placement.device == "cpu":  # on a GPU it may be needed again, by the CPU
            entry.image = None
        tokens = options.max_tokens or plan_for(options).max_tokens
        return Task(scene, describe(scene, options, self._profile), tokens, len(views), alone=adapts)

    def _finished(self) -> Iterator[Entry[Source]]:
        while self._begun and self._begun[0].outcome is not None:
            yield self._begun.popleft()
