"""Captioner: the library's front door."""

import os
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING

from PIL import Image
from typing_extensions import Self, Unpack

from flb_edge.caption import Caption, Reply
from flb_edge.conversation import Conversation
from flb_edge.decoding.methods import describe
from flb_edge.decoding.steps import Say
from flb_edge.decoding.writing import Written
from flb_edge.errors import Cancelled, EngineError, InputError, UsageError
from flb_edge.images import WORKING_SIDE, ImageSource, load_image
from flb_edge.messages import Message
from flb_edge.options import (
    DEFAULT_MODEL,
    PROSE,
    CaptionKeywords,
    CaptionOptions,
    Device,
    DeviceOptions,
    Form,
)
from flb_edge.replying import reply
from flb_edge.runtime.batching import Batch, Source
from flb_edge.runtime.loader import Loader
from flb_edge.store.gguf_files import ModelFiles
from flb_edge.store.profiles import load_profile
from flb_edge.store.progress import Progress, no_progress
from flb_edge.store.resolve import resolve_model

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
        model: str | os.PathLike[str] | ModelFiles = DEFAULT_MODEL,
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
            model = resolve_model(model, mmproj, download=download, progress=progress)
        self.files = model
        self.profile = load_profile(model)
        self.is_abandoned: Callable[[], bool] = lambda: False  # how a supervisor cancels
        self._cancellations = 0
        self._turn = threading.Lock()
        self._thread_in_charge: int | None = None
        self._loader = Loader(model, devices, download)

    @property
    def device(self) -> str:
        return self.model.placement.device

    @property
    def model(self) -> "Model":
        """The engine's model, for this package's own use."""
        return self._loader.model

    def caption(self, image: ImageSource, **options: Unpack[CaptionKeywords]) -> Caption:
        """Caption a path, bytes, a binary file or a PIL image."""
        *_, caption = self.write(image, CaptionOptions(**options), streaming=False)
        assert isinstance(caption, Caption)
        return caption

    def stream(self, image: ImageSource, **options: Unpack[CaptionKeywords]) -> Generator[str, None, None]:
        """The same caption in pieces, each of them final."""
        with closing(self.write(image, CaptionOptions(**options))) as events:
            yield from (event for event in events if isinstance(event, str))

    def write(
        self, image: ImageSource, options: CaptionOptions, streaming: bool = True
    ) -> Generator[str | Caption, None, None]:
        """The pieces of a caption, and then the whole."""
        with self.exclusive():
            started = time.perf_counter()
            picture = load_image(image, max_side=WORKING_SIDE)
            yield from self._retried(partial(self._write, picture, options, started), streaming)

    def chat(self, *images: ImageSource, system: str | None = None) -> Conversation:
        """Start a conversation. The images go with its first question."""
        return Conversation(self.reply, images, system)

    def reply(
        self, messages: Sequence[Message], options: CaptionOptions, streaming: bool = True, form: Form = PROSE
    ) -> Generator[str | Caption, None, None]:
        """The pieces of the next reply to `messages`, and then the whole, as a Reply."""
        with self.exclusive():
            yield from self._retried(
                partial(self._reply, messages, options, form, time.perf_counter()), streaming
            )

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
        with self.exclusive(), closing(Batch(images, options, self.profile)) as batch:
            while True:
                try:
                    with closing(batch.run(self.ready_for(options))) as entries:
                        for entry in entries:
                            done = entry.outcome
                            assert done is not None
                            yield (
                                entry.source,
                                self._finished(done, entry.started) if isinstance(done, Written) else done,
                            )
                    return
                except EngineError as error:
                    self._loader.fall_back(error)

    def ready_for(self, options: CaptionOptions) -> "Model":
        """The engine's model, with whatever the options' method needs."""
        return self._loader.ready_for(options)

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """One piece of work at a time. Other threads wait; the thread in charge would wait for ever."""
        if self._thread_in_charge == threading.get_ident():
            raise UsageError("finish or close the previous stream before asking for another caption")
        cancellations = self._cancellations

        def checkpoint() -> None:
            if self._cancellations != cancellations or self.is_abandoned():
                raise Cancelled("cancelled")

        with self._turn:
            self._thread_in_charge = threading.get_ident()
            try:
                checkpoint()
                self._loader.watch(checkpoint)
                yield
            finally:
                self._thread_in_charge = None
                self._loader.watch()

    def cancel(self) -> None:
        """From any thread: every call that is running or waiting raises Cancelled. Later ones work."""
        self._cancellations += 1

    def close(self) -> None:
        with nullcontext() if self._thread_in_charge == threading.get_ident() else self._turn:
            self._loader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _retried(
        self, work: Callable[[], Iterator[str | Caption]], streaming: bool
    ) -> Iterator[str | Caption]:
        said = False
        try:
            for event in work():
                said = streaming
                yield event
        except EngineError as error:
            self._loader.fall_back(error)
            if said:  # the CPU might word it differently, and streamed text cannot be taken back
                raise
            yield from work()

    def _reply(
        self, messages: Sequence[Message], options: CaptionOptions, form: Form, started: float
    ) -> Iterator[str | Caption]:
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
