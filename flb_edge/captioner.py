"""Captioner: the library's front door."""

import os
from collections.abc import Generator, Iterable
from contextlib import closing

from typing_extensions import Self, Unpack

from flb_edge.conversation import Conversation
from flb_edge.errors import InputError, UsageError
from flb_edge.media.images import ImageSource
from flb_edge.options import CaptionKeywords, CaptionOptions
from flb_edge.results import Caption
from flb_edge.runtime.batching import Source, read
from flb_edge.runtime.device_options import Device, DeviceOptions
from flb_edge.runtime.session import Session
from flb_edge.store.gguf_files import ModelFiles
from flb_edge.store.progress import Progress, no_progress
from flb_edge.store.resolve import default_model, resolve_model


class Captioner:
    """A loaded model that captions images. Close it, or use it in a `with` block, to free its memory.

    Threads may share one. They take turns.

    Args:
        model: A catalogue name, OWNER/REPOSITORY[:QUANTIZATION], a GGUF file or an exported folder.
        mmproj: The projector, if it is not the one beside the model.
        device: "auto" takes the GPU if there is one and falls back to the CPU; "gpu" never falls back.
        gpu_layers: How many of the model's layers go on the GPU. All, by default.
        projector_device: Where the vision encoder runs. "auto" follows `device`.
        threads: CPU threads. By default, the physical cores that this process may use.
        download: Whether a model that is not stored yet may be downloaded.
        progress: Called with (stage, bytes done, bytes in all) during download and conversion.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | ModelFiles | None = None,
        *,
        mmproj: str | os.PathLike[str] | None = None,
        device: Device = "auto",
        gpu_layers: int | None = None,
        projector_device: Device = "auto",
        threads: int | None = None,
        download: bool = True,
        progress: Progress = no_progress,
    ) -> None:
        devices = DeviceOptions(device, gpu_layers, projector_device, threads)
        if not isinstance(model, ModelFiles):
            name = default_model() if model is None else model
            model = resolve_model(name, mmproj, download=download, progress=progress)
        self._session = Session(model, devices, download)

    @property
    def device(self) -> str:
        """The back end's name for the GPU in use, or cpu."""
        return self._session.device

    def caption(self, image: ImageSource, **options: Unpack[CaptionKeywords]) -> Caption:
        """Caption a path, bytes, a binary file or a PIL image."""
        *_, caption = self._session.write(image, CaptionOptions(**options), streaming=False)
        assert isinstance(caption, Caption)
        return caption

    def stream(self, image: ImageSource, **options: Unpack[CaptionKeywords]) -> Generator[str, None, None]:
        """The same caption in pieces, each of them final."""
        return self._stream(image if isinstance(image, bytes) else read(image), options)

    def chat(self, *images: ImageSource, system: str | None = None) -> Conversation:
        """Start a conversation. The images go with its first question."""
        return Conversation(self._session.reply, images, system)

    def caption_many(
        self, images: Iterable[Source], **options: Unpack[CaptionKeywords]
    ) -> Generator[tuple[Source, Caption | InputError], None, None]:
        """Each image with its caption, or with the error that it caused, in order. Faster than one by one."""
        if isinstance(images, str | bytes):
            raise UsageError("caption_many takes a list or other iterable of images")
        return self._session.write_many(images, CaptionOptions(**options))

    def cancel(self) -> None:
        """From any thread: every running, waiting or paused call raises Cancelled. Later ones work."""
        self._session.turns.cancel()

    def close(self) -> None:
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _stream(
        self, image: ImageSource | InputError, options: CaptionKeywords
    ) -> Generator[str, None, None]:
        checked = CaptionOptions(**options)
        if isinstance(image, InputError):
            raise image
        with closing(self._session.write(image, checked)) as events:
            yield from (event for event in events if isinstance(event, str))
