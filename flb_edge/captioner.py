"""Captioner: the library's front door."""

import atexit
import os
import time
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from functools import partial
from typing import TYPE_CHECKING

from PIL import Image
from typing_extensions import Self, Unpack

from flb_edge.caption import Caption, Reply
from flb_edge.conversation import Conversation
from flb_edge.decoding.methods import describe
from flb_edge.decoding.steps import Say
from flb_edge.decoding.writing import Written
from flb_edge.errors import EngineError, InputError, UsageError
from flb_edge.media.images import WORKING_SIDE, ImageSource, load_image
from flb_edge.messages import Message
from flb_edge.options import (
    PROSE,
    CaptionKeywords,
    CaptionOptions,
    Device,
    DeviceOptions,
    Form,
)
from flb_edge.replying import reply
from flb_edge.runtime.batching import Batch, Entry, Source, read
from flb_edge.runtime.fallback import Restart
from flb_edge.runtime.loader import Loader
from flb_edge.runtime.turns import Steps, Turns
from flb_edge.store.gguf_files import ModelFiles
from flb_edge.store.profiles import load_profile
from flb_edge.store.progress import Progress, no_progress
from flb_edge.store.resolve import default_model, resolve_model

if TYPE_CHECKING:
    from flb_edge.engine.model import Model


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
            model = resolve_model(
                default_model() if model is None else model, mmproj, download=download, progress=progress
            )
        self.files = model
        self.profile = load_profile(model)
        self.turns = Turns()
        self._loader = Loader(model, devices, download, self.turns.checkpoint)
        _open.add(self)

    @property
    def device(self) -> str:
        return self._loader.device

    @property
    def model(self) -> "Model":
        """The engine's model, for this package's own use."""
        return self._loader.loaded()

    def caption(self, image: ImageSource, **options: Unpack[CaptionKeywords]) -> Caption:
        """Caption a path, bytes, a binary file or a PIL image."""
        *_, caption = self.write(image, CaptionOptions(**options), streaming=False)
        assert isinstance(caption, Caption)
        return caption

    def stream(self, image: ImageSource, **options: Unpack[CaptionKeywords]) -> Generator[str, None, None]:
        """The same caption in pieces, each of them final."""
        return self._stream(image if isinstance(image, bytes) else read(image), options)

    def write(
        self, image: ImageSource, options: CaptionOptions, streaming: bool = True
    ) -> Generator[str | Caption, None, None]:
        """The pieces of a caption if `streaming`, and then the whole."""

        def steps() -> Steps[str | Caption]:
            started = time.perf_counter()
            picture = load_image(image, max_side=WORKING_SIDE)
            yield from self._retried(partial(self._write, picture, options, started), streaming)

        return self.turns.run(steps())

    def chat(self, *images: ImageSource, system: str | None = None) -> Conversation:
        """Start a conversation. The images go with its first question."""
        return Conversation(self.reply, images, system)

    def reply(
        self, messages: Sequence[Message], options: CaptionOptions, streaming: bool = True, form: Form = PROSE
    ) -> Generator[str | Caption, None, None]:
        """The pieces of the next reply to `messages` if `streaming`, and then the whole, as a Reply."""
        return self.turns.run(self._retried(partial(self._reply, messages, options, form), streaming))

    def caption_many(
        self, images: Iterable[Source], **options: Unpack[CaptionKeywords]
    ) -> Generator[tuple[Source, Caption | InputError], None, None]:
        """Each image with its caption, or with the error that it caused, in order. Faster than one by one."""
        if isinstance(images, str | bytes):
            raise UsageError("caption_many takes a list or other iterable of images")
        return self.write_many(images, CaptionOptions(**options))

    def write_many(
        self, images: Iterable[Source], options: CaptionOptions
    ) -> Generator[tuple[Source, Caption | InputError], None, None]:
        return self.turns.run(self._write_many(images, options))

    def ready_for(self, options: CaptionOptions) -> "Model":
        """The engine's model, with whatever the options' method needs."""
        return self._loader.ready_for(options)

    def exclusive(self) -> AbstractContextManager[None]:
        """For work on `model` itself. Other threads wait."""
        return self.turns.exclusive()

    def cancel(self) -> None:
        """From any thread: every running, waiting or paused call raises Cancelled. Later ones work."""
        self.turns.cancel()

    def close(self) -> None:
        self.turns.close(self._loader.close)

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
        with closing(self.write(image, checked)) as events:
            yield from (event for event in events if isinstance(event, str))

    def _retried(self, work: Callable[[], Iterator[str | Caption]], streaming: bool) -> Steps[str | Caption]:
        said = False
        with closing(self._loader.attempt(lambda _: work())) as events:
            for event in events:
                if isinstance(event, Restart):
                    if said:  # the CPU might word it differently, and streamed text cannot be taken back
                        raise EngineError(event.cause)
                elif streaming or isinstance(event, Caption):
                    said = True
                    yield event

    def _write_many(
        self, images: Iterable[Source], options: CaptionOptions
    ) -> Steps[tuple[Source, Caption | InputError]]:
        def work(_: "Model") -> Iterator[Entry[Source]]:
            return batch.run(self.ready_for(options), stops_early=lambda: self.turns.is_handing_over)

        with closing(Batch(images, options, self.profile)) as batch:
            while True:
                with closing(self._loader.attempt(work)) as entries:
                    for entry in entries:
                        if isinstance(entry, Entry):
                            done = entry.outcome
                            assert done is not None
                            yield (
                                entry.source,
                                self._finished(done, entry.started) if isinstance(done, Written) else done,
                            )
                if batch.is_done:
                    break
                yield None
        if batch.failure:
            raise batch.failure

    def _reply(
        self, messages: Sequence[Message], options: CaptionOptions, form: Form
    ) -> Iterator[str | Caption]:
        started = time.perf_counter()
        with closing(reply(self.model, messages, options, form, self.profile)) as events:
            for event in events:
                if isinstance(event, int):
                    prompt_tokens = event
                elif isinstance(event, Say):
                    yield event.text
                else:
                    yield Reply(**vars(self._finished(event, started)), prompt_tokens=prompt_tokens)

    def _write(self, image: Image.Image, options: CaptionOptions, started: float) -> Iterator[str | Caption]:
        with (
            closing(self.ready_for(options).look(image, options.detail)) as scene,
            closing(self.model.run(describe(scene, options, self.profile))) as events,
        ):
            for event in events:
                yield event.text if isinstance(event, Say) else self._finished(event, started)

    def _finished(self, written: Written, started: float) -> Caption:
        return Caption(
            text=written.text,
            finish_reason=written.finish_reason,
            model=self.files.name,
            method=written.method,
            device=self.device,
            tokens=written.tokens,
            seconds=time.perf_counter() - started,
            objects=written.objects,
            dropped=written.dropped,
            steps=written.steps,
        )


_open: weakref.WeakSet[Captioner] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """Later, Python may have taken apart the modules that freeing a model needs."""
    for captioner in list(_open):
        captioner.turns.close_at_exit(captioner._loader.close)
