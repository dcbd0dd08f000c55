"""A loaded model and the calls that take turns on it: what `Captioner`, the commands and the server use."""

import atexit
import time
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import fields
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from flb_edge.decoding.interface import Say
from flb_edge.decoding.messages import Message
from flb_edge.decoding.text.output_format import PROSE, OutputFormat
from flb_edge.decoding.writing import Written
from flb_edge.errors import EngineError, InputError, UsageError
from flb_edge.media.images import WORKING_SIDE, ImageSource, load_media
from flb_edge.options import CaptionOptions
from flb_edge.results import Caption, Reply
from flb_edge.runtime.batching import Batch, Entry, Source
from flb_edge.runtime.device_options import DeviceOptions
from flb_edge.runtime.fallback import Restart
from flb_edge.runtime.loader import Loader
from flb_edge.runtime.turns import Steps, Turns
from flb_edge.store.gguf_files import ModelFiles
from flb_edge.store.profiles import load_profile

if TYPE_CHECKING:
    from flb_edge.engine.model import Model

Item = TypeVar("Item")
Event = str | Caption  # a piece of the text, or at the end the whole
Events = Generator[Event, None, None]


class Session:
    def __init__(self, files: ModelFiles, devices: DeviceOptions, download: bool = True) -> None:
        self.files = files
        self.profile = load_profile(files)
        self.turns = Turns()
        self.loader = Loader(files, devices, download, self.turns.checkpoint)
        _open.add(self)

    @property
    def device(self) -> str:
        return self.loader.device

    @property
    def model(self) -> "Model":
        return self.loader.loaded().model

    def run(self, job: Callable[["Session"], Item], is_abandoned: Callable[[], bool]) -> Item:
        self.turns.is_abandoned = is_abandoned
        return job(self)

    def write(self, image: ImageSource, options: CaptionOptions, streaming: bool = True) -> Events:
        """The pieces of a caption if `streaming`, and then the whole."""

        def steps() -> Steps[Event]:
            started = time.perf_counter()
            picture = load_media(image, max_side=WORKING_SIDE, copy=False)
            asked = Message("user", [picture, options.prompt] if options.prompt else [picture])
            yield from self._retried(partial(self._generate, [asked], options, started, None), streaming)

        return self.turns.run(steps())

    def reply(
        self,
        messages: Sequence[Message],
        options: CaptionOptions,
        streaming: bool = True,
        form: OutputFormat = PROSE,
    ) -> Events:
        """The pieces of the next reply to `messages` if `streaming`, and then the whole, as a Reply."""
        return self.turns.run(self._retried(partial(self._reply, messages, options, form), streaming))

    def write_many(
        self, images: Iterable[Source], options: CaptionOptions
    ) -> Generator[tuple[Source, Caption | InputError], None, None]:
        return self.turns.run(self._write_many(images, options))

    def ready_for(self, options: CaptionOptions) -> "Model":
        """The engine's model, with whatever the options' method needs."""
        return self.loader.ready_for(options).model

    def exclusive(self) -> AbstractContextManager[None]:
        """For work on `model` itself. Other threads wait."""
        return self.turns.exclusive()

    def close(self) -> None:
        self.turns.close(self.loader.close)

    def _retried(self, work: Callable[[], Iterator[Event]], streaming: bool) -> Steps[Event]:
        said = False
        with closing(self.loader.attempt(lambda _: work())) as events:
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
        def work(_: object) -> Iterator[Entry[Source]]:
            return batch.run(self.loader.ready_for(options), stops_early=lambda: self.turns.is_handing_over)

        def finished(entry: Entry[Source]) -> tuple[Source, Caption | InputError]:
            done = entry.outcome
            assert done is not None
            return entry.source, self._finished(done, entry.started) if isinstance(done, Written) else done

        with closing(Batch(images, options, self.profile)) as batch:
            while True:
                with closing(self.loader.attempt(work)) as entries:
                    yield from (finished(entry) for entry in entries if isinstance(entry, Entry))
                if batch.is_done:
                    break
                yield None
        if batch.failure:
            raise batch.failure

    def _reply(self, messages: Sequence[Message], options: CaptionOptions, form: OutputFormat) -> Events:
        if options.method == "adapt":
            raise UsageError("adapt writes captions only; it takes no part in a conversation")
        with self.model.keeping_recent_embeddings():
            yield from self._generate(messages, options, time.perf_counter(), form)

    def _generate(
        self, messages: Sequence[Message], options: CaptionOptions, started: float, turn: OutputFormat | None
    ) -> Events:
        """A turn of a conversation has a format, and ends in a Reply."""
        loaded, form = self.loader.ready_for(options), turn or PROSE
        with closing(loaded.handler.generate(loaded.llama, messages, options, form, self.profile)) as events:
            for event in events:
                if isinstance(event, Say):
                    yield event.text
                elif not isinstance(event, Written):
                    prompt = event
                else:
                    caption = self._finished(event, started)
                    yield Reply(**vars(caption), prompt_tokens=prompt.cells) if turn else caption

    def _finished(self, written: Written, started: float) -> Caption:
        own = {f.name: getattr(written, f.name) for f in fields(Caption) if hasattr(written, f.name)}
        seconds = time.perf_counter() - started
        return Caption(**own, model=self.files.name, device=self.device, seconds=seconds)


_open: weakref.WeakSet[Session] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """Later, Python may have taken apart the modules that freeing a model needs."""
    for session in list(_open):
        session.turns.close_at_exit(session.loader.close)
