"""Each family's exact prompt, with the template's markup kept apart from what people wrote."""

import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jinja2
from llama_cpp.llama_chat_format import Jinja2ChatFormatter, Llava15ChatHandler

from flb_edge.engine.projector import Picture
from flb_edge.errors import FLBError, InputError
from flb_edge.messages import Role


@dataclass(frozen=True)
class Turn:
    role: Role
    parts: Sequence[str | Picture]


@dataclass(frozen=True)
class Markup:
    """Text in which control tokens count."""

    text: str


Piece = Markup | str | Picture
Template = Callable[[Sequence[Turn]], Iterator[Piece]]


def choose_template(projector_type: str, chat_template: str | None, begin: str, end: str) -> Template:
    if projector_type == "idefics3" and "<end_of_utterance>" in (chat_template or "<end_of_utterance>"):
        return partial(smolvlm, begin)
    # LLaVA-1.5's GGUF files have no template, name one, or carry the one of the Llama 2 they came from.
    is_vicuna = chat_template in (None, "vicuna") or "<<SYS>>" in (chat_template or "")
    if projector_type == "mlp" and is_vicuna:
        return partial(llava, end)
    if chat_template is None:
        raise FLBError("the model has no chat template, and is neither LLaVA-1.5 nor SmolVLM")
    return partial(from_gguf, Jinja2ChatFormatter(chat_template, eos_token=end, bos_token=begin))


def smolvlm(begin: str, turns: Sequence[Turn]) -> Iterator[Piece]:
    yield Markup(begin)
    for turn in turns:
        opens_with_picture = bool(turn.parts) and isinstance(turn.parts[0], Picture)
        yield turn.role.capitalize() + (":" if opens_with_picture else ": ")
        yield from turn.parts
        yield Markup("<end_of_utterance>\n")
    yield "Assistant:"


def llava(end: str, turns: Sequence[Turn]) -> Iterator[Piece]:
    system = " ".join(
        part for turn in turns if turn.role == "system" for part in turn.parts if isinstance(part, str)
    )
    yield f"{system or Llava15ChatHandler.DEFAULT_SYSTEM_MESSAGE} "
    for turn in turns:
        if turn.role == "system":
            continue
        yield f"{turn.role.upper()}: "
        for picture in (part for part in turn.parts if isinstance(part, Picture)):
            yield from (picture, "\n")  # it was trained with the picture first, wherever the user put it
        yield "\n".join(part for part in turn.parts if isinstance(part, str))
        yield " " if turn.role == "user" else Markup(end)
    yield "ASSISTANT:"


def from_gguf(formatter: Jinja2ChatFormatter, turns: Sequence[Turn]) -> Iterator[Piece]:
    """The template only ever sees placeholders, so nothing that a user wrote can act as markup."""
    mark = uuid.uuid4().hex
    contents = [f"{mark}{index}{mark}" for index in range(len(turns))]
    messages: list[Any] = [{"role": t.role, "content": c} for t, c in zip(turns, contents, strict=True)]
    try:
        prompt = formatter(messages=messages).prompt
        if not all(content in prompt for content in contents):  # some templates read only lists of parts
            listed: list[Any] = [m | {"content": [{"type": "text", "text": m["content"]}]} for m in messages]
            prompt = formatter(messages=listed).prompt
    except (ValueError, TypeError, jinja2.TemplateError) as error:
        raise InputError(f"the model's chat template refuses these messages: {error}") from error
    if not all(content in prompt for content in contents):
        raise InputError("the model's chat template would drop one of these messages")
    for index, piece in enumerate(re.split(rf"{mark}(\d+){mark}", prompt)):
        yield from turns[int(piece)].parts if index % 2 else [Markup(piece)]
