"""A conversation about one or more images."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing

from typing_extensions import Unpack

from flb_edge.decoding.messages import Message, Part
from flb_edge.errors import UsageError
from flb_edge.media.images import WORKING_SIDE, ImageSource, load_image
from flb_edge.options import CaptionKeywords, CaptionOptions
from flb_edge.results import Caption, Reply
from flb_edge.runtime.fallback import Restart

Events = Generator[str | Caption | Restart, None, None]  # the pieces of a reply, and then the whole
Replier = Callable[[Sequence[Message], CaptionOptions, bool], Events]  # the flag: whether pieces are shown


class Conversation:
    """Made by `Captioner.chat`. A turn that fails or is left unfinished leaves `messages` as they were."""

    def __init__(
        self, replier: Replier, images: Iterable[ImageSource] = (), system: str | None = None
    ) -> None:
        self.messages = [Message("system", [system])] if system else []
        self._replier = replier
        self._unsent: list[Part] = []
        self.show(*images)

    def show(self, *images: ImageSource) -> None:
        """Add images, which go with the next question."""
        self._unsent += [load_image(image, max_side=WORKING_SIDE) for image in images]

    def ask(self, question: str, **options: Unpack[CaptionKeywords]) -> Reply:
        *_, reply = self.write(question, CaptionOptions(**options), streaming=False)
        assert isinstance(reply, Reply)
        return reply

    def stream(self, question: str, **options: Unpack[CaptionKeywords]) -> Generator[str, None, None]:
        """The same reply in pieces, each of them final."""
        with closing(self.write(question, CaptionOptions(**options))) as events:
            yield from (event for event in events if isinstance(event, str))

    def write(self, question: str, options: CaptionOptions, streaming: bool = True) -> Events:
        if not question.strip() or options.prompt:
            raise UsageError("a turn needs a question, and takes no prompt beside it")
        shown = self._unsent.copy()
        asked = Message("user", [*shown, question])
        with closing(self._replier([*self.messages, asked], options, streaming)) as events:
            for event in events:
                if isinstance(event, Reply):
                    self.messages += [asked, Message("assistant", [event.text])]
                    # One that was shown while the reply streamed goes with the next question.
                    self._unsent = [new for new in self._unsent if all(new is not old for old in shown)]
                yield event
