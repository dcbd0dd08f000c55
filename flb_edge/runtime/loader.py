"""Keeps a session's model loaded, in the form that a method needs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from flb_edge.errors import FLBError
from flb_edge.options import CaptionOptions
from flb_edge.runtime.device_options import DeviceOptions
from flb_edge.runtime.fallback import Fallback
from flb_edge.store.gguf_files import ModelFiles

if TYPE_CHECKING:
    from flb_edge.engine.loaded_model import LoadedModel


@contextmanager
def importing_the_engine() -> Iterator[None]:
    try:
        yield
    except (ImportError, RuntimeError, OSError) as error:
        raise FLBError(f"llama-cpp-python does not load: {error}; see `flb-edge doctor`") from error


class Loader(Fallback["LoadedModel"]):
    """The model calls `checkpoint` between steps. It may raise to stop the work."""

    device: str  # of the model that was loaded last

    def __init__(
        self, files: ModelFiles, options: DeviceOptions, download: bool, checkpoint: Callable[[], None]
    ) -> None:
        super().__init__(options)
        self._files, self._download, self._checkpoint = files, download, checkpoint
        self._evaluator: str | None = None  # the one that the model's adapter has
        self._writable = self._is_closed = False
        self.loaded()

    def loaded(self) -> "LoadedModel":
        if self._is_closed:
            raise FLBError("the captioner is closed")
        with importing_the_engine():
            from flb_edge.engine import forking
        forking.check()
        return super().loaded()

    def ready_for(self, options: CaptionOptions) -> "LoadedModel":
        """For adapt, the model is given an adapter, and loaded again so that it can be written to."""
        loaded = self.loaded()
        if options.method == "adapt" and not (loaded.model.adapter and self._evaluator == options.evaluator):
            from flb_edge.adapt.adapter import Adapter
            from flb_edge.adapt.evaluator import Evaluator
            from flb_edge.adapt.torch_model import TorchModel

            loaded.model.adapter = None  # two PyTorch copies may not fit
            torch_model = TorchModel(self._files.model)  # first, so that a refusal starts no download
            evaluator = Evaluator(options.evaluator, download=self._download)
            if not loaded.writable:
                self.unload()  # nor may two models
                self._writable = True
                try:
                    loaded = self.loaded()
                finally:
                    self._writable = False
            loaded.model.adapter = Adapter(loaded.model, torch_model, evaluator)
            self._evaluator = options.evaluator
        return loaded

    def close(self) -> None:
        self._is_closed = True
        self.unload()

    def _load(self, options: DeviceOptions) -> "LoadedModel":
        with importing_the_engine():
            from flb_edge.engine.loaded_model import LoadedModel
            from flb_edge.runtime.placement import place
        loaded = LoadedModel(self._files, place(self._files, options), options.threads, self._writable)
        loaded.model.cache.checkpoint, self.device = self._checkpoint, loaded.device
        return loaded
