"""Some GPU failures abort the process. So GPU work runs in a child, and the CPU takes over if it dies."""

import logging
import multiprocessing
import os
import signal
import tempfile
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from flb_edge.captioner import Captioner
from flb_edge.engine import build
from flb_edge.errors import EngineError
from flb_edge.options import DeviceOptions
from flb_edge.store.gguf_files import ModelFiles

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

Item = TypeVar("Item")
Job = Callable[[Captioner], Generator[Item, None, None]]  # picklable, and safe to start again
_log = logging.getLogger("flb_edge")


class Restart:
    """Yielded when a job starts again on the CPU."""


class Supervisor:
    """Loads the model when the first job comes."""

    def __init__(self, files: ModelFiles, options: DeviceOptions) -> None:
        self.files = files
        self._options = options
        self._child: _Child | None = None
        self._local: Captioner | None = None

    @property
    def is_loaded(self) -> bool:
        return bool(self._child or self._local)

    def run(
        self, job: Job[Item], is_abandoned: Callable[[], bool] = lambda: False
    ) -> Generator[Item | Restart, None, None]:
        if self._options.device != "cpu" and build.gpu_backends():
            self._child = self._child or _Child(self.files, self._options)
            try:
                yield from self._child.run(job, is_abandoned)
                return
            except EngineError as error:
                self.close()
                if self._options.needs_gpu:
                    raise
                _log.warning("the GPU failed, so the CPU takes over: %s", error)
                self._options = replace(self._options, device="cpu")
                yield Restart()
        if self._local is None:
            if self._options.device == "cpu":
                os.environ["CUDA_VISIBLE_DEVICES"] = ""  # a sick driver can abort even a CPU run
            self._local = Captioner(self.files, **asdict(self._options))
        self._local.is_abandoned = is_abandoned
        yield from job(self._local)

    def close(self) -> None:
        for worker in (self._child, self._local):
            if worker is not None:
                worker.close()
        self._child = self._local = None


class _Child:
    def __init__(self, files: ModelFiles, options: DeviceOptions) -> None:
        context = multiprocessing.get_context("spawn")
        self._folder = tempfile.TemporaryDirectory(prefix="flb-edge-", ignore_cleanup_errors=True)
        self._stderr = Path(self._folder.name) / "stderr"
        self._stderr.touch()
        self._pipe, far_end = context.Pipe()
        self._abandoned = context.RawValue("b", False)  # an Event's semaphore would outlive an abort
        self._is_abandoned: Callable[[], bool] = lambda: False
        self._process = context.Process(
            target=_work, args=(far_end, self._abandoned, self._stderr, files, options), daemon=True
        )
        self._process.start()
        far_end.close()

    def run(self, job: Job[Item], is_abandoned: Callable[[], bool]) -> Iterator[Item]:
        """In lockstep, so that a job which nobody is listening to stops at its next item."""
        self._is_abandoned, self._abandoned.value = is_abandoned, False
        kind, value = self._exchange(job)
        while kind == "item":
            try:
                yield value
            except GeneratorExit:
                with suppress(EngineError):  # the next job will notice
                    self._exchange(False)
                raise
            kind, value = self._exchange(True)
        if kind == "error":
            raise value

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()
        self._folder.cleanup()

    def _exchange(self, message: object) -> tuple[str, Any]:
        try:
            self._pipe.send(message)
            while (answer := self._receive())[0] == "log":
                name, level, line = answer[1]
                logging.getLogger(name).log(level, "%s", line)
        except (EOFError, OSError) as error:
            self._process.join()
            lines = self._stderr.read_text(errors="replace").strip().splitlines()
            cause = f": {lines[-1]}" if lines else ""
            raise EngineError(f"the engine crashed (status {self._process.exitcode}){cause}") from error
        return answer[0], answer[1]

    def _receive(self) -> Any:
        while True:
            self._abandoned.value = self._is_abandoned()
            if self._pipe.poll(0.1):
                return self._pipe.recv()


def _work(
    pipe: "Connection", abandoned: Any, stderr: Path, files: ModelFiles, options: DeviceOptions
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C means
    os.environ["GGML_NO_BACKTRACE"] = "1"
    os.dup2(os.open(stderr, os.O_WRONLY | os.O_APPEND), 2)

    class Relay(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            pipe.send(("log", (record.name, record.levelno, record.getMessage())))

    _log.addHandler(Relay())
    _log.setLevel(logging.INFO)  # the parent decides what is shown
    captioner = None
    with suppress(EOFError, BrokenPipeError):  # the parent has gone
        while job := pipe.recv():
            try:
                captioner = captioner or Captioner(files, **asdict(options))
                captioner.is_abandoned = lambda: bool(abandoned.value)
                with closing(job(captioner)) as items:
                    for item in items:
                        pipe.send(("item", item))
                        if not pipe.recv():
                            break
                pipe.send(("done", None))
            except Exception as error:
                pipe.send(("error", error))
