"""The one place that decides when the CPU takes over from the GPU, and when the GPU is tried again."""

import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from typing import Generic, Protocol, TypeVar

from flb_edge.engine import build
from flb_edge.errors import EngineError
from flb_edge.runtime.device_options import DeviceOptions

FIRST_PAUSE, LONGEST_PAUSE = 60.0, 3600.0  # in seconds, before the GPU is tried again
_log = logging.getLogger("flb_edge")
_log.addHandler(logging.NullHandler())  # or Python would print warnings for an app that has set up no log


class NoGpu(EngineError):
    """There is none to try, now or later."""


@dataclass(frozen=True)
class Restart:
    """Yielded when work starts again on the CPU."""

    cause: str


class _Loaded(Protocol):
    @property
    def device(self) -> str: ...

    def close(self) -> None: ...


Loaded = TypeVar("Loaded", bound=_Loaded)
Item = TypeVar("Item")


class Fallback(ABC, Generic[Loaded]):
    """Keeps a model loaded on the best device that works."""

    def __init__(self, options: DeviceOptions) -> None:
        self._options = options
        self._loaded: Loaded | None = None
        places_nothing = options.gpu_layers == 0 and options.projector_device == "cpu"
        self._on_gpu = options.device != "cpu" and not places_nothing
        self._retry_at, self._pause = math.inf, FIRST_PAUSE
        if options.device == "cpu" and options.gpu_layers:
            _log.warning("no layer goes on the GPU, since the device is cpu")

    @abstractmethod
    def _load(self, options: DeviceOptions) -> Loaded:
        """`options.device` is never "auto", so whatever is loaded does not fall back by itself."""

    def loaded(self) -> Loaded:
        if self._loaded is not None:
            return self._loaded
        if not self._on_gpu:
            return self._load_on_cpu()
        try:
            self._loaded = self._load(replace(self._options, device="gpu"))
            return self._loaded
        except EngineError as error:
            cause = error.with_traceback(None)
        return self._move_to_cpu(cause)

    def unload(self) -> None:
        loaded, self._loaded = self._loaded, None
        if loaded is not None:
            loaded.close()

    def attempt(self, work: Callable[[Loaded], Iterator[Item]]) -> Generator[Item | Restart, None, None]:
        """The work's items. If the GPU fails, a Restart follows, and then the work's items on the CPU."""
        is_retry = time.monotonic() >= self._retry_at
        if is_retry:
            self.unload()
            self._on_gpu, self._retry_at = True, math.inf
        loaded = self.loaded()
        try:
            yield from work(loaded)
        except EngineError as error:
            if not self._on_gpu:
                raise
            self._move_to_cpu(error)
            restart = Restart(str(error))
        else:
            if self._on_gpu:
                self._pause = FIRST_PAUSE
                if is_retry:
                    _log.warning("the GPU works again")
            return
        yield restart
        try:
            yield from work(self.loaded())
        except EngineError:
            self._retry_at = 0  # so it was not the GPU
            raise

    def _move_to_cpu(self, cause: EngineError) -> Loaded:
        self.unload()  # first, since a Jetson's GPU and CPU share their memory
        if self._options.needs_gpu:
            raise cause
        loaded = self._load_on_cpu()  # if this fails too, it was not the GPU
        self._on_gpu = False
        if not isinstance(cause, NoGpu):
            self._retry_at = time.monotonic() + self._pause
            self._pause = min(2 * self._pause, LONGEST_PAUSE)
            _log.warning("the GPU failed, so the CPU takes over: %s", cause)
        elif self._options.gpu_layers or build.gpu_backends():
            _log.warning("the CPU does all the work: %s", cause)
        return loaded

    def _load_on_cpu(self) -> Loaded:
        self._loaded = self._load(DeviceOptions("cpu", threads=self._options.threads))
        return self._loaded
