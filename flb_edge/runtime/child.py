"""A session in a child process, since a failing GPU can abort its process or never answer."""

import logging
import multiprocessing
import os
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from flb_edge.errors import Cancelled, EngineError
from flb_edge.runtime.device_options import DeviceOptions
from flb_edge.runtime.loader import importing_the_engine
from flb_edge.runtime.session import Session
from flb_edge.store.gguf_files import ModelFiles

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

Item = TypeVar("Item")
Job = Callable[[Session], Generator[Item, None, None]]  # picklable, and safe to start again

DEADLINE = 120  # seconds for one call into the engine
_PATIENCE = 10  # times as long for loading, or where the CPU does a part: on a small board, both take minutes
_log = logging.getLogger("flb_edge")


class Child:
    def __init__(self, files: ModelFiles, options: DeviceOptions, is_stopping: Callable[[], bool]) -> None:
        context = multiprocessing.get_context("spawn")
        self._abandoned = context.RawValue("b", False)  # an Event's semaphore would outlive an abort
        self._is_stopping = self._is_abandoned = is_stopping
        with ExitStack() as stack:
            folder = tempfile.TemporaryDirectory(prefix="flb-edge-", ignore_cleanup_errors=True)
            self._stderr = Path(stack.enter_context(folder)) / "stderr"
            self._stderr.touch()
            self._pipe, far_end = context.Pipe()
            stack.enter_context(self._pipe)
            self._process = context.Process(
                target=_work, args=(far_end, self._abandoned, self._stderr), daemon=True
            )
            with far_end:
                self._process.start()
            stack.callback(self._process.join, 5)  # one that is stuck in a driver may never end
            stack.callback(self._process.kill)
            self.device: str = self._exchange((files, options))[1]
            self.close = stack.pop_all().close

    def run(self, job: Job[Item], is_abandoned: Callable[[], bool]) -> Iterator[Item]:
        """In lockstep, so that a job which nobody is listening to stops at its next item."""
        self._is_abandoned, self._abandoned.value = is_abandoned, False
        kind, value = self._exchange(job)
        while kind == "item":
            try:
                yield value
            except GeneratorExit:
                if not self._pipe.closed:
                    with suppress(EngineError, Cancelled):  # the next job will notice
                        self._exchange(False)
                raise
            kind, value = self._exchange(True)

    def _exchange(self, message: object) -> tuple[str, Any]:
        try:
            self._pipe.send(message)
            while (answer := self._receive())[0] == "log":
                name, level, line = answer[1]
                logging.getLogger(name).log(level, "%s", line)
        except (EOFError, OSError) as error:
            self._process.join(5)
            lines = self._stderr.read_text(errors="replace").strip().splitlines()
            cause = f": {lines[-1]}" if lines else ""
            raise EngineError(f"the engine crashed (status {self._process.exitcode}){cause}") from error
        if answer[0] == "error":
            raise answer[1]
        return answer[0], answer[1]

    def _receive(self) -> Any:
        while not self._is_stopping():
            self._abandoned.value = self._is_abandoned()
            if self._pipe.poll(0.1):
                return self._pipe.recv()
        raise Cancelled("cancelled")


def _work(pipe: "Connection", abandoned: Any, stderr: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C means
    os.environ["GGML_NO_BACKTRACE"] = "1"
    os.dup2(os.open(stderr, os.O_WRONLY | os.O_APPEND), 2)

    class Relay(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            pipe.send(("log", (record.name, record.levelno, record.getMessage())))

    _log.addHandler(Relay())
    _log.setLevel(logging.INFO)  # the parent decides what is shown
    with suppress(EOFError, BrokenPipeError):  # the parent has gone
        try:
            session = _open(pipe, *pipe.recv())
        except Exception as error:
            return pipe.send(("error", error))
        pipe.send(("done", session.device))
        while job := pipe.recv():
            try:
                with closing(session.run(job, lambda: bool(abandoned.value))) as items:
                    for item in items:
                        pipe.send(("item", item))
                        if not pipe.recv():
                            break
                pipe.send(("done", None))
            except Exception as error:
                pipe.send(("error", error))


def _open(pipe: "Connection", files: ModelFiles, options: DeviceOptions) -> Session:
    with importing_the_engine():
        from flb_edge.engine import native
    native.report_aborts()
    uses_cpu = False

    def watch() -> None:
        call, seconds = None, 0  # counted, since a clock would go on while the process is suspended
        while True:
            time.sleep(1)
            previous, call = call, native.call_in_hand
            seconds = seconds + 1 if call is previous else 0
            if call and seconds >= DEADLINE * (_PATIENCE if uses_cpu or call.is_loading else 1):
                with suppress(OSError):
                    pipe.send(("error", EngineError(f"cannot {call.action}: no answer within {seconds} s")))
                os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    session = Session(files, options)
    placement = session.loader.loaded().placement
    uses_cpu = placement.layers >= 0 or not placement.projector_on_gpu
    return session
