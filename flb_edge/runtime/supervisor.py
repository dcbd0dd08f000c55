"""Runs jobs for the commands and the server: GPU work in a child process, and CPU work in this one."""

import os
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager

from flb_edge.engine import build
from flb_edge.runtime.child import Child, Item, Job
from flb_edge.runtime.device_options import DeviceOptions
from flb_edge.runtime.fallback import Fallback, Restart
from flb_edge.runtime.session import Session
from flb_edge.store.gguf_files import ModelFiles

__all__ = ["Job", "Restart", "Supervisor"]

# Read by each back end when the engine starts. CUDA's is not empty, which on Windows would unset it.
_NO_GPUS = {"CUDA_VISIBLE_DEVICES": "-1", "GGML_METAL_DEVICES": "0", "GGML_DISABLE_VULKAN": "1"}


class Supervisor(Fallback[Child | Session]):
    """Loads the model when a job comes."""

    def __init__(self, files: ModelFiles, options: DeviceOptions) -> None:
        super().__init__(options)
        self.files = files
        self._is_stopping = False

    @property
    def device(self) -> str | None:
        """None while no model is loaded."""
        loaded = self._loaded
        return None if loaded is None else loaded.device

    def run(
        self, job: Job[Item], is_abandoned: Callable[[], bool] = lambda: False
    ) -> Generator[Item | Restart, None, None]:
        return self.attempt(lambda runner: runner.run(job, lambda: self._is_stopping or is_abandoned()))

    def stop(self) -> None:
        """From any thread: every job from now on raises Cancelled, and none waits for a GPU that hangs."""
        self._is_stopping = True

    def close(self) -> None:
        self.unload()

    def _load(self, options: DeviceOptions) -> Child | Session:
        if options.device == "gpu" and build.gpu_backends():
            return Child(self.files, options, lambda: self._is_stopping)
        with _environment(_NO_GPUS if options.device == "cpu" else {}):  # a sick driver can abort a CPU run
            return Session(self.files, options)


@contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    """Only meanwhile, since a later child must find the GPU."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(before)
