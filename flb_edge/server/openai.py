"""OpenAI's chat completions and responses."""

import json
import time
import uuid
from itertools import count

from flb_edge.errors import InputError
from flb_edge.server.exchange import (
    ANY_OBJECT,
    Exchange,
    Json,
    ServedReply,
    Service,
    field,
    options_from,
    reply_job,
)


class ChatCompletion(Exchange):
    stream_type = "text/event-stream"

    def __init__(self, request: Json, service: Service) -> None:
        if field(request, "n", int) not in (None, 1):
            raise InputError("n must be 1")
        self.streams = bool(field(request, "stream", bool))
        self._sends_usage = (field(request, "stream_options", dict) or {}).get("include_usage")
        self._head = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": service.model,
        }
        options = options_from(
            request, service.defaults, _cap(request, "max_completion_tokens", "max_tokens")
        )
        schema = _schema(field(request, "response_format", dict))
        self.job = reply_job(
            request.get("messages"), service, options, schema, request.get("stop"), self.streams
        )

    def whole(self, result: ServedReply) -> Json:
        message = {"role": "assistant", "content": result.text}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _finish(result)}
        details = {
            "object": "chat.completion",
            "choices": [choice],
            "usage": _usage(result, "prompt", "completion"),
        }
        return self._head | details | result.details()

    def opening(self) -> str:
        return self._chunk({"role": "assistant", "content": ""})

    def piece(self, event: str) -> str:
        return self._chunk({"content": event})

    def ending(self, result: ServedReply) -> str:
        last = self._chunk({}, _finish(result), **result.details())
        if self._sends_usage:
            last += self._chunk({}, choices=[], usage=_usage(result, "prompt", "completion"))
        return f"{last}data: [DONE]\n\n"

    def failure(self, body: Json) -> str:
        return _data(body)

    def _chunk(self, delta: Json, finish: str | None = None, **more: object) -> str:
        choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
        return _data(self._head | {"object": "chat.completion.chunk", "choices": choices} | more)


class Response(Exchange):
    stream_type = "text/event-stream"

    def __init__(self, request: Json, service: Service) -> None:
        if request.get("previous_response_id") or request.get("conversation"):
            raise InputError("nothing is stored here, so send the whole conversation as input")
        self.streams = bool(field(request, "stream", bool))
        self._numbers, self._item = count(), f"msg_{uuid.uuid4().hex}"
        self._place = {"item_id": self._item, "output_index": 0, "content_index": 0}
        self._head: Json = {
            "id": f"resp_{uuid.uuid4().hex}",
            "object": "response",
            "created_at": int(time.time()),
            "model": service.model,
            "status": "in_progress",
            "output": [],
            "parallel_tool_calls": False,
            "tool_choice": "none",
            "tools": [],
        }
        given = request.get("input")
        messages = [
            {"role": "system", "content": field(request, "instructions", str)},
            *(given if isinstance(given, list) else [{"role": "user", "content": given}]),
        ]
        options = options_from(request, service.defaults, _cap(request, "max_output_tokens"))
        schema = _schema(field(field(request, "text", dict) or {}, "format", dict))
        self.job = reply_job(messages, service, options, schema, None, self.streams)

    def whole(self, result: ServedReply) -> Json:
        status = "incomplete" if result.is_cut_off else "completed"
        counts = {
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        }
        details = {
            "status": status,
            "incomplete_details": {"reason": "max_output_tokens"} if result.is_cut_off else None,
            "output": [self._message(status, [_part(result.text)])],
            "usage": _usage(result, "input", "output") | counts,
        }
        return self._head | details | result.details()

    def opening(self) -> str:
        return (
            self._event("response.created", response=self._head)
            + self._event("response.in_progress", response=self._head)
            + self._event("response.output_item.added", output_index=0, item=self._message("in_progress", []))
            + self._event("response.content_part.added", **self._place, part=_part(""))
        )

    def piece(self, event: str) -> str:
        return self._event("response.output_text.delta", **self._place, delta=event, logprobs=[])

    def ending(self, result: ServedReply) -> str:
        whole = self.whole(result)
        return (
            self._event("response.output_text.done", **self._place, text=result.text, logprobs=[])
            + self._event("response.content_part.done", **self._place, part=_part(result.text))
            + self._event("response.output_item.done", output_index=0, item=whole["output"][0])
            + self._event(f"response.{whole['status']}", response=whole)
        )

    def failure(self, body: Json) -> str:
        return self._event("error", message=body["error"]["message"], code=None, param=None, **body)

    def _message(self, status: str, content: list[Json]) -> Json:
        return {
            "id": self._item,
            "type": "message",
            "role": "assistant",
            "status": status,
            "content": content,
        }

    def _event(self, kind: str, **fields: object) -> str:
        return f"event: {kind}\n" + _data({"type": kind, "sequence_number": next(self._numbers), **fields})


def model_card(name: str, context: int) -> Json:
    """Beyond OpenAI's fields, those that clients of vLLM and llama.cpp look for."""
    return {
        "id": name,
        "aliases": ["flb-edge"],  # Frigate takes only a listed name, and this one outlasts a change of model
        "object": "model",
        "created": 0,
        "owned_by": "flb-edge",
        "max_model_len": context,
        "meta": {"n_ctx": context},
        "architecture": {"input_modalities": ["text", "image"], "output_modalities": ["text"]},
    }


def _cap(request: Json, *names: str) -> int | None:
    caps = (field(request, name, int) for name in names)
    return next((cap for cap in caps if cap not in (None, -1)), None)


def _schema(form: Json | None) -> Json | None:
    if not form or form.get("type") in (None, "text"):
        return None
    if form["type"] not in ("json_object", "json_schema"):
        raise InputError("the response format's type must be text, json_object or json_schema")
    return field(field(form, "json_schema", dict) or form, "schema", dict) or ANY_OBJECT


def _finish(reply: ServedReply) -> str:
    return "length" if reply.is_cut_off else "stop"


def _usage(reply: ServedReply, read: str, written: str) -> Json:
    total = reply.prompt_tokens + reply.tokens
    return {f"{read}_tokens": reply.prompt_tokens, f"{written}_tokens": reply.tokens, "total_tokens": total}


def _part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": []}


def _data(body: Json) -> str:
    return f"data: {json.dumps(body)}\n\n"
