"""What the APIs have in common: a request becomes a job, and the job's events become an answer."""

import json
from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar, cast

from flb_edge.decoding.messages import Message, read_messages
from flb_edge.decoding.text.languages import in_english
from flb_edge.decoding.text.output_format import OutputFormat
from flb_edge.decoding.text.schema import grammar_for
from flb_edge.engine.replying import check_length
from flb_edge.errors import InputError
from flb_edge.options import MAX_SEED, CaptionOptions
from flb_edge.results import Reply
from flb_edge.runtime.session import Session
from flb_edge.runtime.supervisor import Job
from flb_edge.server.frames import count_images, fitted
from flb_edge.server.json_examples import schema_shown_in
from flb_edge.server.limits import check_images, served

Json = dict[str, Any]
Value = TypeVar("Value")
ANY_OBJECT = {"type": "object"}
_DETAILS = (
    *("method", "checked", "device", "objects", "dropped"),
    *("finish_reason", "images_received", "images_used", "warning"),
)
_KINDS: dict[type, str] = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    dict: "an object",
}


@dataclass(frozen=True)
class Service:
    """What the server was started with."""

    model: str
    defaults: CaptionOptions
    max_images: int


@dataclass(frozen=True)
class ServedReply(Reply):
    images_received: int = 0
    images_used: int = 0
    warning: str | None = None

    @property
    def is_cut_off(self) -> bool:
        return self.finish_reason != "stop"

    def details(self) -> Json:
        """What the client's own format has no place for."""
        known = self.as_json()
        return {"flb_edge": {name: known[name] for name in _DETAILS}}


class Exchange(ABC):
    """One request. The methods that return text give the parts of a streamed answer."""

    job: Job[object] | None  # None if there is nothing for the model to do
    streams: bool
    stream_type = "application/x-ndjson"

    @abstractmethod
    def whole(self, result: Any) -> Json: ...

    def opening(self) -> str:
        return ""

    @abstractmethod
    def piece(self, event: Any) -> str: ...

    def ending(self, result: Any) -> str:
        return line(self.whole(result))

    def failure(self, body: Json) -> str:
        return line(body)


def line(body: Json) -> str:
    return json.dumps(body) + "\n"


def read_json(body: bytes) -> Json:
    try:
        request = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the body is not valid JSON: {error!s:.100}") from error
    if not isinstance(request, dict):
        raise InputError("the body must be a JSON object")
    return request


def field(fields: Mapping[str, Any], name: str, kind: type[Value]) -> Value | None:
    value: Any = fields.get(name)
    if isinstance(value, float) and value.is_integer():  # sliders give 100.0 for 100
        value = int(value)
    if value is None or type(value) is kind or (kind is float and type(value) is int):
        return cast("Value | None", value)
    raise InputError(f"{name} must be {_KINDS[kind]}")


def options_from(
    fields: Mapping[str, Any], defaults: CaptionOptions, max_tokens: int | None
) -> CaptionOptions:
    seed = field(fields, "seed", int)
    chosen: Json = {
        "method": field(fields, "method", str),
        "length": field(fields, "length", str),
        "temperature": field(fields, "temperature", float),
        "seed": seed and seed % (MAX_SEED + 1),
        "max_tokens": max_tokens,
    }
    return served(replace(defaults, **{name: value for name, value in chosen.items() if value is not None}))


def reply_job(
    messages: object,
    service: Service,
    options: CaptionOptions,
    schema: Json | None,
    stop: object,
    streams: bool,
) -> Job[object]:
    """Refuses whatever can be refused without waiting for the model."""
    read = read_messages(messages)
    check_length(read)
    check_images([image for message in read for image in message.images if isinstance(image, bytes)])
    read, warning = in_english(read, service.model)
    stops: list[Any] = stop if isinstance(stop, list) else [stop]
    form = OutputFormat(None, tuple(s for s in stops if s not in (None, "")))
    if schema == ANY_OBJECT:
        schema = (
            schema_shown_in("\n".join(m.text for m in read if m.role == "system" or m is read[-1])) or schema
        )
    if schema is not None:
        # PhotoPrism stops at a blank line, which would only cut the JSON short.
        form = OutputFormat(json.dumps(schema), tuple(s for s in form.stop if s.strip()))
        grammar_for(json.dumps(schema))
    return partial(_reply, read, service.max_images, options, streams, form, warning)


def _reply(
    messages: Sequence[Message],
    max_images: int,
    options: CaptionOptions,
    streams: bool,
    form: OutputFormat,
    warning: str | None,
    session: Session,
) -> Generator[object, None, None]:
    used = fitted(session, messages, max_images, options.detail)
    notes: Json = {
        "images_received": count_images(messages),
        "images_used": count_images(used),
        "warning": warning,
    }
    with closing(session.reply(used, options, streams, form)) as events:
        for event in events:
            yield ServedReply(**vars(event) | notes) if isinstance(event, Reply) else event
