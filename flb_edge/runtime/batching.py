"""Many images through one model: one is read ahead, several decode together, and order is kept."""

import os
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING, Generic, TypeVar

from PIL import Image

from flb_edge.decoding.methods import describe, plan_for, views_for
from flb_edge.decoding.writing import Written
from flb_edge.errors import InputError
from flb_edge.media.images import WORKING_SIDE, ImageSource, load_media
from flb_edge.media.video import Clip
from flb_edge.options import CaptionOptions, Profile

if TYPE_CHECKING:
    from flb_edge.engine.loaded_model import LoadedModel
    from flb_edge.engine.scheduler import Task

Source = TypeVar("Source", bound=ImageSource)
WIDTH = 16  # they fill a vector's lanes; more gain little, and all are lost if the process is killed


def read(source: ImageSource) -> Image.Image | Clip | InputError:
    """A picture that later changes to `source` do not touch, or why there is none."""
    try:
        return load_media(source, max_side=WORKING_SIDE)
    except InputError as error:
        return InputError(*error.args)  # a copy, since its traceback holds on to the file's bytes


@dataclass(eq=False)
class Entry(Generic[Source]):
    source: Source
    image: Future[Image.Image | Clip | InputError] | None
    started: float = field(default_factory=time.perf_counter)
    outcome: Written | InputError | None = None


class Batch(Generic[Source]):
    """If `run` fails or stops early, it can be run again, on any model, and goes on where it stopped."""

    def __init__(self, sources: Iterable[Source], options: CaptionOptions, profile: Profile) -> None:
        self._sources, self._options, self._profile = iter(sources), options, profile
        self._reader = ThreadPoolExecutor(1, "flb-edge-reader")
        self._begun: deque[Entry[Source]] = deque()
        self.failure: Exception | None = None  # of `sources`; the images before it still get captions
        self._next = self._take()

    @property
    def is_done(self) -> bool:
        return self._next is None and not self._begun

    def run(
        self, loaded: "LoadedModel", stops_early: Callable[[], bool]
    ) -> Generator[Entry[Source], None, None]:
        from flb_edge.engine.scheduler import run_tasks

        owners: dict[Task[Written], Entry[Source]] = {}

        def tasks() -> Iterator[list["Task[Written]"]]:
            again = [entry for entry in self._begun if entry.outcome is None]
            for entry in chain(again, self._entries(stops_early)):
                try:
                    owners[task := self._task(loaded, entry)] = entry
                except InputError as error:
                    entry.outcome, entry.image = InputError(*error.args), None
                else:
                    yield [task]

        with closing(run_tasks(loaded.model, tasks(), WIDTH)) as outcomes:
            for task, outcome in outcomes:
                owners.pop(task).outcome = outcome
                yield from self._finished()
        yield from self._finished()

    def close(self) -> None:
        self._reader.shutdown(wait=False, cancel_futures=True)

    def _take(self) -> Entry[Source] | None:
        try:
            source = next(self._sources)
        except StopIteration:
            return None
        except Exception as error:
            self.failure = error
            return None
        if isinstance(source, str | os.PathLike | bytes):
            return Entry(source, self._reader.submit(read, source))
        image = Future[Image.Image | Clip | InputError]()
        image.set_result(read(source))  # at once and on this thread, while its owner cannot change it
        return Entry(source, image)

    def _entries(self, stops_early: Callable[[], bool]) -> Iterator[Entry[Source]]:
        while (entry := self._next) and not stops_early():
            assert entry.image is not None
            entry.image.result()  # asking for the next source may overwrite or delete this one's file
            self._begun.append(entry)
            self._next = self._take()
            yield entry

    def _task(self, loaded: "LoadedModel", entry: Entry[Source]) -> "Task[Written]":
        from flb_edge.engine.scheduler import Task

        assert entry.image is not None
        if isinstance(image := entry.image.result(), InputError):
            raise InputError(*image.args)
        options, views = self._options, views_for(self._options)
        context = loaded.model.open_image(image, options.detail)
        adapts = options.method == "adapt"
        if not adapts:  # the evaluator needs the pixels
            context.release_pixels(views)
        if loaded.device == "cpu":  # on a GPU it may be needed again, by the CPU
            entry.image = None
        tokens = options.max_tokens or plan_for(options).max_tokens
        return Task(context, describe(context, options, self._profile), tokens, len(views), alone=adapts)

    def _finished(self) -> Iterator[Entry[Source]]:
        while self._begun and self._begun[0].outcome is not None:
            yield self._begun.popleft()
