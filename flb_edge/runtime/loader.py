"""Keeps a captioner's model loaded: on the GPU while that works, and in the form that a method needs."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

from flb_edge.errors import EngineError, FLBError
from flb_edge.options import CaptionOptions, DeviceOptions
from flb_edge.store.gguf_files import ModelFiles

if TYPE_CHECKING:
    from flb_edge.engine.model import Model

_log = logging.getLogger("flb_edge")
_log.addHandler(logging.NullHandler())  # or Python would print warnings for an app that has set up no log


class Loader:
    _model: "Model | None" = None

    def __init__(self, files: ModelFiles, options: DeviceOptions, download: bool) -> None:
        self._files, self._options, self._download = files, options, download
        self._evaluator: str | None = None  # the one that the model's tutor has
        self._checkpoint: Callable[[], None] = lambda: None
        try:
            from flb_edge.engine import devices
            from flb_edge.engine.model import Model
        except (ImportError, RuntimeError, OSError) as error:
            raise FLBError(f"llama-cpp-python does not load: {error}; see `flb-edge doctor`") from error
        placement = None
        try:
            placement = devices.place(files, options)
            self._model = Model(files, placement, options.threads)
        except EngineError as error:
            if placement == devices.CPU or options.needs_gpu:
                raise
            self._move_to_cpu(error)

    @property
    def model(self) -> "Model":
        if self._model is None:
            raise FLBError("the captioner is closed")
        return self._model

    def ready_for(self, options: CaptionOptions) -> "Model":
        """For adapt, the model is given a tutor, and loaded again so that it can be written to."""
        if options.method == "adapt" and not (self.model.tutor and self._evaluator == options.evaluator):
            from flb_edge.adapt.evaluator import Evaluator
            from flb_edge.adapt.tutor import Tutor
            from flb_edge.adapt.twin import Twin
            from flb_edge.engine.model import Model

            self.model.tutor = None  # two twins may not fit
            twin = Twin(self._files.model)  # first, so that a refusal starts no download
            evaluator = Evaluator(options.evaluator, download=self._download)
            if not self.model.writable:
                self._take(Model(self._files, self.model.placement, self._options.threads, writable=True))
            self.model.tutor, self._evaluator = Tutor(self.model, twin, evaluator), options.evaluator
        return self.model

    def watch(self, checkpoint: Callable[[], None] = lambda: None) -> None:
        """The model, and any that replaces it, calls this between steps. It may raise to stop the work."""
        self._checkpoint = checkpoint
        if self._model is not None:
            self._model.cache.checkpoint = checkpoint

    def fall_back(self, error: EngineError) -> None:
        if self.model.placement.device == "cpu" or self._options.needs_gpu:
            raise error
        self._move_to_cpu(error)

    def close(self) -> None:
        if self._model is not None:
            self._model.close()
            self._model = None

    def _move_to_cpu(self, cause: EngineError) -> None:
        from flb_edge.engine.devices import CPU
        from flb_edge.engine.model import Model

        self.close()  # first, since a Jetson's GPU and CPU share their memory
        self._take(Model(self._files, CPU, self._options.threads))  # if this fails too, it was not the GPU
        _log.warning("the GPU failed, so the CPU takes over: %s", cause)

    def _take(self, model: "Model") -> None:
        self.close()
        self._model = model
        self.watch(self._checkpoint)
