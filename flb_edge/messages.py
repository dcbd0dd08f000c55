"""OpenAI-style chat messages -> turns. Images come inline; no URL or path is ever opened."""

import base64
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from flb_edge.engine.projector import Picture
from flb_edge.engine.templates import Role, Turn
from flb_edge.errors import InputError

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
}


def read_messages(messages: Iterable[Mapping[str, Any]], look: Callable[[bytes], Picture]) -> list[Turn]:
    turns = []
    for message in messages:
        if (role := _ROLES.get(str(message.get("role")))) is None:
            raise InputError(
                f"a message's role must be one of {', '.join(_ROLES)}, not {message.get('role')!r}"
            )
        content = message.get("content") or []
        parts = [content] if isinstance(content, str) else [_read_part(part, look) for part in content]
        if role != "user" and any(isinstance(part, Picture) for part in parts):
            raise InputError("only a user's message can hold an image")
        if parts or role != "system":
            turns.append(Turn(role, parts))
    if not any(turn.role == "user" for turn in turns):
        raise InputError("there is no user message")
    return turns


def _read_part(part: object, look: Callable[[bytes], Picture]) -> str | Picture:
    match part:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "image_url", "image_url": str(url) | {"url": str(url)}}:
            return look(read_data_url(url))
    raise InputError("each part of a message must be a text or an image_url")


def read_data_url(url: str) -> bytes:
    header, _, payload = url.partition(",")
    if not (header.lower().startswith("data:") and header.lower().endswith(";base64")):
        raise InputError("an image must be a base64 data: URL; links and paths are never opened")
    try:
        return base64.b64decode(payload)
    except ValueError as error:
        raise InputError("the image's data: URL is not valid base64") from error
