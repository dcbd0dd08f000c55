"""Runs decoding programs. Each round answers all of their requests with one forward pass."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np
from llama_cpp import Llama, LogitsProcessorList
from numpy.typing import NDArray

from flb_edge.decoding.interface import Draw, Logits, Program, Read, Request, Result, Sampling, Say, Together
from flb_edge.engine import compat
from flb_edge.engine.cache import Branch, Cache
from flb_edge.engine.native import HeldError
from flb_edge.errors import InputError

Key = TypeVar("Key")


class Sampler:
    """llama-cpp-python's sampler chain, with a method's rule in its `logits_processor` hook."""

    def __init__(self, llama: Llama, sampling: Sampling) -> None:
        self._llama = llama
        self._held = HeldError()
        self._adjust: Callable[[Logits], Logits] = lambda scores: scores
        llama.set_seed(sampling.seed)
        settings = {"top_k": 0, "top_p": 1.0, "min_p": 0.0, **sampling.settings}
        hook = LogitsProcessorList([self._process])
        self._chain = compat.new_sampler(llama, temp=sampling.temperature, logits_processor=hook, **settings)

    def draw(self, row: int, adjust: Callable[[Logits], Logits]) -> int:
        self._adjust = adjust
        with self._held.around_native_code():
            token: int = self._chain.sample(compat.context_of(self._llama), row)
        return token

    def close(self) -> None:
        self._chain.close()
        del self._adjust, self._chain  # they refer back to this object, and would outlive the caption

    def _process(self, input_ids: NDArray[np.intc], scores: Logits) -> Logits:
        with self._held.catching():
            return self._adjust(np.array(scores))
        return scores


@dataclass
class _Task(Generic[Result]):
    program: Program[Result]
    request: Request | None = None
    answer: Any = None
    samplers: dict[Sampling, Sampler] = field(default_factory=dict)

    def close(self) -> None:
        self.program.close()
        for sampler in self.samplers.values():
            sampler.close()


class Loop(Generic[Key, Result]):
    """Programs may join between rounds. One that meets bad input ends alone."""

    def __init__(self, llama: Llama, cache: Cache) -> None:
        self._llama = llama
        self._cache = cache
        self._tasks: dict[Key, _Task[Result]] = {}

    def __len__(self) -> int:
        return len(self._tasks)

    def add(self, key: Key, program: Program[Result]) -> None:
        self._tasks[key] = _Task(program)

    def round(self) -> Iterator[tuple[Key, Say | Result | InputError]]:
        """Yields text that is ready, and the result or error of each program that ends."""
        for key, task in list(self._tasks.items()):
            try:
                request = task.program.send(task.answer)
                while isinstance(request, Say):
                    yield key, request
                    request = next(task.program)
                task.request = request
            except (StopIteration, InputError) as end:
                self._tasks.pop(key).close()
                yield key, end.value if isinstance(end, StopIteration) else end
        if self._tasks:
            self._answer_requests()

    def close(self) -> None:
        while self._tasks:
            self._tasks.popitem()[1].close()

    def _answer_requests(self) -> None:
        requests = [(task, task.request) for task in self._tasks.values() if task.request]
        branches = [b for _, request in requests for b in request.branches if isinstance(b, Branch)]
        rows = iter(self._cache.evaluate(branches))
        for task, request in requests:
            task.answer = self._answer(task, request, rows)

    def _answer(self, task: _Task[Result], request: Request, rows: Iterator[int]) -> object:
        if isinstance(request, Together):
            return [self._answer(task, each, rows) for each in request.requests]
        own_rows = [next(rows) for _ in request.branches]
        if isinstance(request, Read):
            return [self._cache.context.logits(row) for row in own_rows]
        return self._draw(task, request, own_rows)

    def _draw(self, task: _Task[Result], request: Draw, rows: list[int]) -> int:
        if request.sampling not in task.samplers:
            task.samplers[request.sampling] = Sampler(self._llama, request.sampling)
        others = [self._cache.context.logits(row) for row in rows[1:]]
        return task.samplers[request.sampling].draw(rows[0], lambda own: request.adjust([own, *others]))
