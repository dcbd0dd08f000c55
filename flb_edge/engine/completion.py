"""Translates `create_chat_completion`'s keywords into our options, and our events into its results."""

import inspect
import json
import math
import sys
import time
import uuid
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
from llama_cpp import Llama

from flb_edge.decoding.interface import Logits, Sampling, Say
from flb_edge.decoding.text.output_format import OutputFormat, Verbatim
from flb_edge.decoding.writing import Written
from flb_edge.engine import compat
from flb_edge.engine.model import Model
from flb_edge.engine.prompt import Prompt
from flb_edge.errors import UsageError
from flb_edge.options import MAX_TOKENS, CaptionOptions

Event = Prompt | Say | Written
_STOCK = {name: p.default for name, p in inspect.signature(Llama.create_chat_completion).parameters.items()}


class Completion:
    def __init__(self, model: Model, options: CaptionOptions, keywords: Mapping[str, Any]) -> None:
        # The stock defaults arrive as if the caller had chosen them. Only identity tells them apart.
        chosen = {k: v for k, v in keywords.items() if v is not None and v is not _STOCK.get(k)}
        if chosen.get("logprobs") and "top_logprobs" in chosen:
            raise UsageError("FLBChatHandler gives no logprobs; a logits processor sees each step's logits")
        tool, schema = _forced_tool(chosen) or ("", _response_schema(chosen.get("response_format")))
        self._as_chat = partial(compat.as_tool_call, tool) if tool else compat.as_chat
        if schema is not None:
            chosen.pop("grammar", None)
        if "grammar" in chosen and not compat.compiles(model.llama, chosen["grammar"]):
            raise UsageError("the grammar does not compile")
        self._bias = {int(token): float(value) for token, value in chosen.get("logit_bias", {}).items()}
        size = model.prompts.vocabulary.size
        if not all(0 <= token < size and value < math.inf for token, value in self._bias.items()):
            raise UsageError(f"logit_bias needs token ids under {size} and values under infinity")
        self._processors = list(chosen.pop("logits_processor", []))
        self._heading = {"id": f"cmpl-{uuid.uuid4()}", "created": int(time.time())}
        self._heading["model"] = chosen.get("model", model.llama.model_path)

        temperature, seed = chosen.get("temperature", 0.0), chosen.get("seed", 0)
        cap, verbatim = max(0, chosen.get("max_tokens", 0)), None
        if options.method == "flb" or self._bias or self._processors or "grammar" in chosen:
            settings = {name: value for name, value in chosen.items() if name in compat.SAMPLER_SETTINGS}
            verbatim = Verbatim(Sampling(temperature, seed, settings), cap or sys.maxsize, self._process)
            self.options = replace(options, method="flb")
        else:
            tokens = min(cap, MAX_TOKENS) or None
            self.options = replace(options, temperature=temperature, seed=seed, max_tokens=tokens)
        stop = chosen.get("stop") or ()
        stops = (stop,) if isinstance(stop, str) else tuple(stop)
        self.form = OutputFormat(None if schema is None else json.dumps(schema), stops, verbatim)

    def whole(self, events: Generator[Event, None, None]) -> Any:
        *_, last = self._completions(events)
        last["choices"][0]["text"] = self._written.text
        details = {name: asdict(self._written)[name] for name in ("method", "checked", "objects", "dropped")}
        return self._as_chat(last, stream=False) | {"flb_edge": details}

    def streamed(self, events: Generator[Event, None, None]) -> Any:
        """Reads the prompt only when the first chunk is wanted, so streams can be made ahead of use."""
        return self._as_chat(self._completions(events), stream=True)

    def _completions(self, events: Generator[Event, None, None]) -> Iterator[dict[str, Any]]:
        with closing(events):
            for event in events:
                if isinstance(event, Prompt):
                    self._prompt_ids = event.token_ids
                elif isinstance(event, Say):
                    yield self._completion(event.text, None)
                else:
                    self._written = event
        read, wrote = len(self._prompt_ids), self._written.tokens
        usage = {"prompt_tokens": read, "completion_tokens": wrote, "total_tokens": read + wrote}
        finish = "length" if self._written.finish_reason == "length" else "stop"
        yield self._completion("", finish) | {"usage": usage}

    def _completion(self, text: str, finish: str | None) -> dict[str, Any]:
        return {**self._heading, "choices": [{"text": text, "logprobs": None, "finish_reason": finish}]}

    def _process(self, tokens: Sequence[int], logits: Logits) -> Logits:
        logits = logits.copy()
        for token, value in self._bias.items():
            logits[token] += value
        for processor in self._processors:
            logits = processor(np.array([*self._prompt_ids, *tokens], np.intc), logits)
        return logits


def _forced_tool(chosen: Mapping[str, Any]) -> tuple[str, dict[str, Any]] | None:
    match chosen.get("tool_choice") or chosen.get("function_call"):
        case {"function": {"name": str(name)}} | {"name": str(name)}:
            for function in chosen.get("functions") or [tool["function"] for tool in chosen.get("tools", [])]:
                if function["name"] == name:
                    return name, function.get("parameters", {})
            raise UsageError(f"the chosen tool {name!r} is not among the tools")
    return None


def _response_schema(response_format: object) -> dict[str, Any] | None:
    match response_format:
        case {"json_schema": {"schema": dict(schema)}} | {"type": "json_object", "schema": dict(schema)}:
            return schema
        case {"type": "json_object" | "json_schema"}:
            return {"type": "object"}
    return None
