"""The one thread that runs the model, and the queue in front of it."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

from flb_edge.runtime.session import Session
from flb_edge.runtime.supervisor import Job, Supervisor
from flb_edge.server.limits import HELD_BYTES, REQUESTS, Refusal


class Worker:
    def __init__(self, model: Supervisor, idle: float | None) -> None:
        self.requests = self._held_bytes = 0
        self._model, self._idle = model, idle
        self._thread = ThreadPoolExecutor(1, "flb-edge-model")
        self._turn = asyncio.Lock()
        self._unloading: asyncio.TimerHandle | None = None

    @property
    def device(self) -> str | None:
        return self._model.device

    async def warm_up(self) -> int:
        """Returns how many tokens the model's context holds."""
        *_, context = [event async for event in self.run(_context_length)]
        assert isinstance(context, int)
        return context

    @contextmanager
    def place(self) -> Iterator[Callable[[int], None]]:
        """Taken before a body is read. Gives a function that counts its bytes, so that memory is bounded."""
        if self.requests >= REQUESTS:
            raise Refusal(429, f"busy with {REQUESTS} requests; retry shortly")
        own = 0

        def hold(size: int) -> None:
            nonlocal own
            if self._held_bytes + size > HELD_BYTES:
                raise Refusal(429, "busy with other large requests; retry shortly")
            own += size
            self._held_bytes += size

        self.requests += 1
        try:
            yield hold
        finally:
            self.requests -= 1
            self._held_bytes -= own

    async def run(self, job: Job[object]) -> AsyncGenerator[object, None]:
        """The job's items. Closing this stops the job, and a slow reader does not hold up the model."""
        loop, events, abandoned = asyncio.get_running_loop(), asyncio.Queue[object](), threading.Event()

        def end(done: asyncio.Future[None]) -> None:
            self._turn.release()
            if self._idle is not None:
                self._unloading = loop.call_later(self._idle, self._thread.submit, self._model.close)
            events.put_nowait(done.exception())

        def put(event: object) -> None:
            with suppress(RuntimeError):  # the server has stopped
                loop.call_soon_threadsafe(events.put_nowait, event)

        await self._turn.acquire()
        if self._unloading:
            self._unloading.cancel()
        loop.run_in_executor(self._thread, self._work, job, put, abandoned).add_done_callback(end)
        try:
            while (event := await events.get()) is not None:
                if isinstance(event, BaseException):
                    raise event
                yield event
        finally:
            abandoned.set()

    def close(self) -> None:
        self._model.stop()
        self._thread.shutdown()

    def _work(self, job: Job[object], put: Callable[[object], None], abandoned: threading.Event) -> None:
        with closing(self._model.run(job, abandoned.is_set)) as events:
            for event in events:
                put(event)


def _context_length(session: Session) -> Generator[object, None, None]:
    yield session.model.cache.limit
