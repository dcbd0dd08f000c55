"""The messages of a conversation, and how OpenAI-style ones are read. No URL or path is ever opened."""

import base64
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from PIL import Image

from flb_edge.decoding.text.nouns import find_things
from flb_edge.errors import InputError
from flb_edge.media.video import Clip

Role = Literal["system", "user", "assistant"]
Part = str | bytes | Image.Image | Clip  # text, an image file's contents, a picture or a clip
_ROLES: dict[str, Role] = {role: role for role in get_args(Role)} | {"developer": "system"}
_LOOKS_BACK = re.compile(
    r"(?i)\b(?:both|first|earlier|previous|before|last|other|same|similar|common|differ\w*|compar\w+|chang\w+|than"
    r"|too|also|again|each|was|were|images|pictures|photos|which (?:one|image|picture|photo|is|of))\b"
)


@dataclass(frozen=True)
class Message:
    role: Role
    parts: Sequence[Part]

    @property
    def text(self) -> str:
        return "\n".join(part for part in self.parts if isinstance(part, str))

    @property
    def images(self) -> list[bytes | Image.Image | Clip]:
        return [part for part in self.parts if not isinstance(part, str)]


def read_messages(given: object) -> list[Message]:
    if not isinstance(given, list | tuple) or not all(isinstance(entry, Mapping) for entry in given):
        raise InputError("the messages must be a list of objects")
    messages = [message for message in map(_read_message, given) if message.parts or message.role != "system"]
    if not any(message.role == "user" for message in messages):
        raise InputError("there is no user message")
    return messages


def _read_message(entry: Mapping[str, object]) -> Message:
    if (role := _ROLES.get(str(entry.get("role")))) is None:
        raise InputError(
            f"a message's role must be one of {', '.join(_ROLES)}, not {entry.get('role')!r:.40}"
        )
    content, images = entry.get("content") or [], entry.get("images") or []  # the second is Ollama's
    if not isinstance(content, str | list | tuple) or not isinstance(images, list):
        raise InputError("a message's content must be a text or a list of parts, and its images a list")
    parts = [content] if isinstance(content, str) else map(_read_part, content)
    message = Message(role, [*map(_read_bare_image, images), *parts])
    if role != "user" and message.images:
        raise InputError("only a user's message can hold an image")
    return message


def _read_part(part: object) -> str | bytes:
    match part:
        case {"type": "text" | "input_text" | "output_text", "text": str(text)}:
            return text
        case {"type": "image_url" | "input_image", "image_url": str(url) | {"url": str(url)}}:
            return _read_data_url(url)
    raise InputError("each part of a message must be a text or an image_url")


def _read_bare_image(image: object) -> bytes:
    if not isinstance(image, str):
        raise InputError("each image must be base64 text")
    return _read_data_url(image) if ":" in image[:16] else _read_base64(image)


def _read_data_url(url: str) -> bytes:
    header, _, payload = url.partition(",")
    if not (header.lower().startswith("data:") and header.lower().endswith(";base64")):
        raise InputError("an image must be a base64 data: URL; links and paths are never opened")
    return _read_base64(payload)


def _read_base64(text: str) -> bytes:
    try:
        return base64.b64decode("".join(text.split()).rstrip("=") + "==", altchars="-_")
    except ValueError as error:
        raise InputError("an image is not valid base64") from error


def about_the_newest(messages: Sequence[Message]) -> list[Message]:
    """A small model mixes pictures up, so turns about earlier ones go, unless the question looks back."""
    shown = [index for index, message in enumerate(messages) if message.images]
    if len(shown) < 2:
        return list(messages)
    earlier, latest = messages[shown[0] : shown[-1]], messages[shown[-1] :]
    asked, before, since = (
        {thing.noun for message in part for thing in find_things(message.text)}
        for part in (latest[-1:], earlier, latest[:-1])
    )
    if any(_LOOKS_BACK.search(m.text) for m in latest if m.role == "user") or asked & (before - since):
        return list(messages)
    return [*messages[: shown[0]], *(message for message in earlier if message.role == "system"), *latest]
