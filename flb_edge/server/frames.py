"""Thins out a request's images when they are more than the model should read."""

from collections.abc import Sequence
from dataclasses import replace

from flb_edge.decoding.messages import Message
from flb_edge.media.frames import choose_frames
from flb_edge.media.images import WORKING_SIDE, load_image
from flb_edge.options import Detail
from flb_edge.runtime.session import Session

_ROOM_FOR_AN_ANSWER = 512  # tokens
_SKETCH_SIDE = 128


def count_images(messages: Sequence[Message]) -> int:
    return sum(len(message.images) for message in messages)


def fitted(session: Session, messages: Sequence[Message], most: int, detail: Detail) -> Sequence[Message]:
    """With at most `most` images, and fewer if those would fill the context."""
    messages = thinned(messages, most)
    with session.exclusive():
        prompts, room = session.model.prompts, session.model.cache.limit - _ROOM_FOR_AN_ANSWER
        while (count := count_images(messages)) > 1:
            images = (
                load_image(each, max_side=WORKING_SIDE) for message in messages for each in message.images
            )
            # Laying out a prompt does not run the encoder.
            cells = prompts.read(
                messages, (prompts.projector.prepare(image, detail) for image in images)
            ).cells
            if cells <= room:
                break
            messages = thinned(messages, max(1, count * room // cells))
    return messages


def thinned(messages: Sequence[Message], most: int) -> list[Message]:
    """Later messages come first. One whose images do not all fit keeps those that differ."""
    kept: list[Message] = []
    for message in reversed(messages):
        if len(message.images) > most:
            sketches = (load_image(image, max_side=_SKETCH_SIDE) for image in message.images)
            message = _keeping(message, choose_frames(list(sketches), most) if most else [])
        most -= len(message.images)
        kept.insert(0, message)
    return kept


def _keeping(message: Message, chosen: Sequence[int]) -> Message:
    places = [place for place, part in enumerate(message.parts) if not isinstance(part, str)]
    gone = {place for number, place in enumerate(places) if number not in chosen}
    # A label such as "Image 3:" goes with its image.
    gone |= {place - 1 for place in gone if place and _is_label(message.parts[place - 1])}
    return replace(message, parts=[part for place, part in enumerate(message.parts) if place not in gone])


def _is_label(part: object) -> bool:
    return isinstance(part, str) and part.endswith(":") and len(part.split()) <= 4
