"""The batch scheduler keeps the loop full: as one photo's programs end, the next photo's begin."""

from collections import Counter
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Generic

from flb_edge.decoding.interface import Program, Result, Say
from flb_edge.engine.context import MAX_SEQUENCES, Size
from flb_edge.engine.image_context import ImageContext
from flb_edge.engine.loop import Loop
from flb_edge.engine.model import Model
from flb_edge.errors import InputError

WIDTH = 30  # sequences at once; on a CPU, more add little speed
_SLOTS_PER_SEQUENCE = 8  # at most, with its prefixes and its side questions
_CACHE_BYTES = 360 * 2**20
_QUESTION_TOKENS = 24


@dataclass(frozen=True, eq=False)
class Task(Generic[Result]):
    context: ImageContext  # closed when its last task ends
    program: Program[Result]
    tokens: int  # about how many it may write
    sequences: int = 1  # each beyond the first has its own view of the picture
    alone: bool = False  # it changes the model while it runs

    @property
    def cells(self) -> int:
        return self.sequences * (self.tokens + _QUESTION_TOKENS) + (self.sequences - 1) * self.context.cells


def run_tasks(
    model: Model, photos: Iterable[list[Task[Result]]], width: int = WIDTH
) -> Generator[tuple[Task[Result], Result | InputError], None, None]:
    """Yields each task's outcome as it ends. A photo's tasks are taken from `photos` as room comes free."""
    budget = max(Size().cells, min(_CACHE_BYTES // model.bytes_per_cell, 320 * width))
    unfinished: Counter[ImageContext] = Counter()
    running: set[Task[Result]] = set()

    def upcoming() -> Generator[Task[Result], None, None]:
        for tasks in photos:
            unfinished.update(task.context for task in tasks)
            yield from tasks

    def fits(tasks: set[Task[Any]]) -> bool:
        contexts = {task.context for task in tasks}
        cells = sum(task.cells for task in tasks) + sum(context.cells for context in contexts)
        is_narrow = sum(task.sequences for task in tasks) <= width
        return cells <= budget and is_narrow and not any(task.alone for task in tasks)

    queue = upcoming()
    usual_size = model.cache.usual_size
    model.cache.usual_size = Size(cells=budget, sequences=min(MAX_SEQUENCES, _SLOTS_PER_SEQUENCE * width))
    try:
        with closing(Loop[Task[Result], Result](model.llama, model.cache)) as loop:
            waiting = next(queue, None)
            while waiting or running:
                while waiting and (not running or fits({*running, waiting})):
                    running.add(waiting)
                    loop.add(waiting, waiting.program)
                    waiting = next(queue, None)
                for task, event in loop.round():
                    if not isinstance(event, Say):
                        running.remove(task)
                        unfinished[task.context] -= 1
                        if not unfinished[task.context]:
                            del unfinished[task.context]
                            task.context.close()
                        yield task, event
    finally:
        for context in unfinished:
            context.close()
        model.cache.usual_size = usual_size
