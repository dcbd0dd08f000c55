"""What the APIs have in common: a request becomes a job, and the job's events become an answer."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, cast

from flb_edge.decoding.messages import read_messages
from flb_edge.decoding.text.output_format import OutputFormat
from flb_edge.decoding.text.schema import grammar_for
from flb_edge.engine.replying import check_length
from flb_edge.errors import InputError
from flb_edge.options import MAX_SEED, CaptionOptions
from flb_edge.results import Reply
from flb_edge.runtime.session import Session
from flb_edge.runtime.supervisor import Job
from flb_edge.server.limits import check_images, served

Json = dict[str, Any]
Value = TypeVar("Value")
ANY_OBJECT = {"type": "object"}
_KINDS: dict[type, str] = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    dict: "an object",
}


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
    messages: object, options: CaptionOptions, schema: Json | None, stop: object, streams: bool
) -> Job[object]:
    """Refuses whatever can be refused without waiting for the model."""
    read = read_messages(messages)
    check_length(read)
    check_images([image for message in read for image in message.images if isinstance(image, bytes)])
    stops: list[Any] = stop if isinstance(stop, list) else [stop]
    form = OutputFormat(
        None if schema is None else json.dumps(schema), tuple(s for s in stops if s not in (None, ""))
    )
    if form.schema is not None:
        grammar_for(form.schema)
    return partial(Session.reply, messages=read, options=options, streaming=streams, form=form)


def how_it_was_made(reply: Reply) -> Json:
    details = reply.as_json()
    return {"flb_edge": {name: details[name] for name in ("method", "device", "objects", "dropped")}}
