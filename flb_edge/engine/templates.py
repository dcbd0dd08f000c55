"""Each family's exact prompt, with the template's markup kept apart from what people wrote."""

import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import jinja2
from llama_cpp.llama_chat_format import Jinja2ChatFormatter, Llava15ChatHandler

from flb_edge.decoding.messages import Role
from flb_edge.engine.projector import Picture
from flb_edge.errors import FLBError, InputError

_ODD_SPACE = "\u2003"  # a template that takes it off a placeholder trims its messages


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
    try:
        yield from _rendered(formatter, turns)
    except InputError:
        yield from _rendered(formatter, _alternating(turns))


def _rendered(formatter: Jinja2ChatFormatter, turns: Sequence[Turn]) -> list[Piece]:
    """The template only ever sees placeholders, so nothing that a user wrote can act as markup."""
    mark = uuid.uuid4().hex
    names = [f"{mark}{index}{mark}" for index in range(len(turns))]
    messages: list[Any] = [
        {"role": turn.role, "content": name + _ODD_SPACE} for turn, name in zip(turns, names, strict=True)
    ]
    try:
        prompt = formatter(messages=messages).prompt
        if not all(name in prompt for name in names):  # some templates read only lists of parts
            listed: list[Any] = [m | {"content": [{"type": "text", "text": m["content"]}]} for m in messages]
            prompt = formatter(messages=listed).prompt
    except (ValueError, TypeError, jinja2.TemplateError) as error:
        raise InputError(f"the model's chat template refuses these messages: {error}") from error
    if not all(name in prompt for name in names):
        raise InputError("the model's chat template would drop one of these messages")
    opening, *rest = re.split(rf"{mark}(\d+){mark}({_ODD_SPACE}?)", prompt)
    pieces: list[Piece] = [Markup(opening)]
    for index, space, markup in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        parts = turns[int(index)].parts
        pieces += [*(parts if space else _trimmed(parts)), Markup(markup)]
    return pieces


def _trimmed(parts: Sequence[str | Picture]) -> Iterator[str | Picture]:
    for is_text, group in groupby(parts, key=lambda part: isinstance(part, str)):
        run = list(group)
        yield from ["".join(map(str, run)).strip()] if is_text else run


def _alternating(turns: Sequence[Turn]) -> list[Turn]:
    """The one order that every template takes: a system turn at most, then user and assistant by turns."""
    talk = [turn for turn in turns if turn.role != "system"]
    if talk and talk[0].role == "assistant":
        talk.insert(0, Turn("user", []))
    joined: list[Turn] = []
    for turn in (*(turn for turn in turns if turn.role == "system"), *talk):
        if joined and joined[-1].role == turn.role:
            joined[-1] = Turn(turn.role, [*joined[-1].parts, "\n\n", *turn.parts])
        else:
            joined.append(turn)
    return joined
