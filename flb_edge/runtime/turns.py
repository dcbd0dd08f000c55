"""Lets threads share one model, so that no call waits for a stream whose reader has paused.

A stream has the turn only while it makes an item. But its half-written text is in the model's cache, so
whoever comes next first finishes that stream, and leaves the items for its reader.
"""

import math
import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from flb_edge.errors import Cancelled, FLBError, UsageError

Item = TypeVar("Item")
Steps = Generator[Item | None, None, None]  # None says that the work has nothing in the cache just now


@dataclass(eq=False)
class _Call:
    cancellations: float  # it is cancelled once there have been more than this
    steps: Steps[Any] | None = None  # None once it has ended
    items: deque[Any] = field(default_factory=deque)
    error: Exception | None = None
    thread: int = 0  # the one that last asked for its turn

    def has_news(self) -> bool:
        return bool(self.items) or self.steps is None


class Turns:
    def __init__(self) -> None:
        self.is_abandoned: Callable[[], bool] = lambda: False
        self.is_handing_over = False  # long work should take on no more, and yield None when it can
        self._changed = threading.Condition()
        self._cancellations = 0
        self._queue: deque[_Call] = deque()  # the first has the turn
        self._unfinished: _Call | None = None  # the stream that has something in the cache
        self._was_busy_at_fork = False
        self._exiting_thread: int | None = None
        _all.add(self)

    def run(self, steps: Steps[Item]) -> Generator[Item, None, None]:
        """The items of `steps`. Any thread may ask for the next."""
        call = _Call(self._cancellations, steps)
        try:
            while True:
                while not call.has_news():
                    with self._turn(call, unless=call.has_news) as is_ours:
                        if is_ours:
                            self._step(call)
                if not call.items:
                    break
                self._check(call)
                yield call.items.popleft()
            if call.error:
                self._end_thread_at_exit()
                raise call.error
        finally:
            call.error = None  # its traceback leads back to the call
            self._drop(call)

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        with self._turn(_Call(self._cancellations)):
            self.checkpoint()
            yield

    def checkpoint(self) -> None:
        """For the model to call between steps."""
        with self._changed:
            if call := self._unfinished or next(iter(self._queue), None):
                self._check(call)

    def cancel(self) -> None:
        with self._changed:
            self._cancellations += 1
            self._changed.notify_all()

    def close(self, free: Callable[[], None]) -> None:
        """Calls `free` after the work that other threads have begun."""
        if self._was_busy_at_fork:
            return
        if self._has_turn():
            return free()
        if (paused := self._unfinished) and paused.thread == threading.get_ident():
            self._discard(paused)
        with self._turn(_Call(math.inf)):
            free()

    def close_at_exit(self, free: Callable[[], None]) -> None:
        """Daemon threads end at their next step, rather than meet a closed model and print a traceback."""
        with self._changed:
            self._exiting_thread = threading.get_ident()
            # One that takes longer may be waiting for an image. It keeps the model, and exit goes on.
            if not self._was_busy_at_fork and self._changed.wait_for(lambda: not self._queue, timeout=1):
                if self._unfinished:
                    self._discard(self._unfinished)
                free()

    def _has_turn(self) -> bool:
        with self._changed:
            return bool(self._queue) and self._queue[0].thread == threading.get_ident()

    def _is_cancelled(self, call: _Call) -> bool:
        return call.cancellations < self._cancellations

    def _end_thread_at_exit(self) -> None:
        if self._exiting_thread not in (None, threading.get_ident()):
            raise SystemExit  # the one exception that ends a thread in silence

    def _check(self, call: _Call) -> None:
        self._end_thread_at_exit()
        if self._is_cancelled(call) or self.is_abandoned():
            raise Cancelled("cancelled")

    @contextmanager
    def _turn(self, call: _Call, unless: Callable[[], bool] = lambda: False) -> Iterator[bool]:
        """Waits in line. Gives False if `unless` came true meanwhile."""
        if self._was_busy_at_fork:
            raise UsageError("this captioner was at work when the process forked; make a new one here")
        if self._has_turn():
            raise UsageError("a captioner cannot be called from inside one of its own calls")
        call.thread = threading.get_ident()
        try:
            with self._changed:
                self._queue.append(call)
                self._changed.wait_for(lambda: self._queue[0] is call or unless() or self._is_cancelled(call))
                if self._is_cancelled(call):
                    raise Cancelled("cancelled")
                is_ours = not unless()
            if is_ours:
                self._finish_all_but(call)
            yield is_ours
        finally:
            with self._changed:
                if call in self._queue:  # unless Ctrl-C came first
                    self._queue.remove(call)
                self._changed.notify_all()

    def _finish_all_but(self, call: _Call) -> None:
        self.is_handing_over = True
        try:
            while self._unfinished and self._unfinished is not call:
                self._step(self._unfinished)
        finally:
            self.is_handing_over = False

    def _step(self, call: _Call) -> None:
        assert call.steps is not None
        self._unfinished = call
        try:
            self._check(call)
            item = next(call.steps)
        except StopIteration:
            self._end(call)
        except Exception as error:
            call.error = error
            self._end(call)
        except BaseException:  # Ctrl-C belongs to this thread, which may not be the reader's
            call.error = Cancelled("interrupted")
            self._end(call)
            raise
        else:
            with self._changed:
                if item is None:
                    self._unfinished = None
                else:
                    call.items.append(item)
                self._changed.notify_all()

    def _discard(self, call: _Call) -> None:
        call.error = FLBError("the captioner is closed")
        self._drop(call)

    def _drop(self, call: _Call) -> None:
        """Never waits for the turn, since the garbage collector may call it at any moment."""
        with self._changed:
            call.cancellations = -1
            if not (self._unfinished is call and self._queue):  # or whoever has the turn ends it
                self._end(call)

    def _end(self, call: _Call) -> None:
        with self._changed:
            steps, call.steps = call.steps, None
            if self._unfinished is call:
                self._unfinished = None
            self._changed.notify_all()
            if steps:
                steps.close()


def _after_fork() -> None:
    """The threads that held a lock or a turn are not there to give it back."""
    for turns in _all:
        turns._changed = threading.Condition()
        turns._was_busy_at_fork = bool(turns._queue)


_all: weakref.WeakSet[Turns] = weakref.WeakSet()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
