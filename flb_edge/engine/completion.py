"""One boosted completion in somebody else's Llama, steering round the traps of `create_completion`."""

import inspect
import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import llama_cpp
import numpy as np
from llama_cpp import Llama, LogitsProcessor, LogitsProcessorList, StoppingCriteriaList
from llama_cpp.llama_grammar import JSON_GBNF, LlamaGrammar
from numpy.typing import NDArray

from flb_edge.decoding.interface import Logits
from flb_edge.decoding.rules.boost import FirstLogitBoost
from flb_edge.engine import native
from flb_edge.engine.projector import ImageChunk
from flb_edge.engine.prompt import Prompt, runs
from flb_edge.errors import FLBError, UsageError

_PLAIN = {"temperature": 0.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0, "seed": 0}
_STOCK = {name: p.default for name, p in inspect.signature(Llama.create_chat_completion).parameters.items()}
_PASSED_ON = set(inspect.signature(Llama.create_completion).parameters) - {
    *("self", "prompt", "stream", "logprobs", "logit_bias", "logits_processor", "stopping_criteria")
}


@dataclass(frozen=True)
class Request:
    """What `create_chat_completion` was asked, in the terms of `create_completion`."""

    settings: dict[str, Any]
    bias: dict[int, float]
    processors: list[LogitsProcessor]
    tool: str | None

    @classmethod
    def of(cls, keywords: Mapping[str, Any], vocabulary_size: int) -> "Request":
        # The stock defaults arrive as if the caller had chosen them. Only identity tells them apart.
        chosen = {k: v for k, v in keywords.items() if v is not None and v is not _STOCK.get(k)}
        settings = _PLAIN | {name: value for name, value in chosen.items() if name in _PASSED_ON}
        if chosen.get("logprobs"):
            settings["logprobs"] = chosen.get("top_logprobs")
        tool, schema = _forced_tool(chosen) or (None, _response_schema(chosen.get("response_format")))
        if schema is not None:
            settings["grammar"] = _grammar(schema)
        bias = {int(token): float(value) for token, value in chosen.get("logit_bias", {}).items()}
        if not all(0 <= token < vocabulary_size and value < math.inf for token, value in bias.items()):
            raise UsageError(f"logit_bias needs token ids under {vocabulary_size} and values under infinity")
        return cls(settings, bias, list(chosen.get("logits_processor", [])), tool)

    @property
    def has_grammar(self) -> bool:
        return "grammar" in self.settings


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
            return {}
    return None


def _grammar(schema: dict[str, Any]) -> LlamaGrammar:
    try:
        return (
            LlamaGrammar.from_json_schema(json.dumps(schema))
            if schema
            else LlamaGrammar.from_string(JSON_GBNF)
        )
    except Exception as error:  # the converter asserts and indexes its way through the schema
        raise UsageError(f"the JSON schema is not supported: {error}") from error


def _check_grammar(llama: Llama, grammar: LlamaGrammar) -> None:
    """The bindings would put a grammar that does not compile into the sampler as a null pointer."""
    text, root = grammar._grammar.encode(errors="replace"), grammar._root.encode()
    if not (sampler := llama_cpp.llama_sampler_init_grammar(llama._model.vocab, text, root)):
        raise UsageError("the grammar or JSON schema does not compile")
    llama_cpp.llama_sampler_free(sampler)


class Completion:
    def __init__(self, llama: Llama, prompt: Prompt, request: Request, boost: FirstLogitBoost) -> None:
        self._llama, self._prompt, self._request, self._boost = llama, prompt, request, boost
        room = prompt.room_in(llama.n_ctx())
        wanted = request.settings.get("max_tokens", 0)
        self._settings = dict(request.settings)
        self._settings["max_tokens"] = min(wanted, room) if wanted > 0 else room
        if request.has_grammar:
            _check_grammar(llama, request.settings["grammar"])
        self._held = native.HeldError()
        self._sampler: object = None

    def whole(self) -> Any:
        with self._own_state(), self._step():
            result = self._start(stream=False)
        usage = result["usage"]  # the engine counts positions, which with M-RoPE are fewer than tokens
        usage.update(
            prompt_tokens=self._prompt.cells, total_tokens=self._prompt.cells + usage["completion_tokens"]
        )
        return result

    def stream(self) -> Iterator[Any]:
        """Reads the prompt only when the first chunk is wanted, so streams can be made ahead of use."""
        with self._own_state():
            chunks = self._start(stream=True)
            while True:
                with self._step():
                    chunk = next(chunks, None)
                if chunk is None:
                    return
                yield chunk
                if self._llama._sampler is not self._sampler:
                    raise FLBError("another completion used this Llama before this stream was finished")

    def _start(self, stream: bool) -> Any:
        llama = self._llama
        llama.reset()
        llama._ctx.kv_cache_clear()
        for run in runs(self._prompt.head):
            if isinstance(run, ImageChunk):
                run.feed(llama.ctx, 0, llama.n_tokens)
                llama.input_ids[llama.n_tokens : llama.n_tokens + run.positions] = 0
                llama.n_tokens += run.positions
            else:
                with native.attempt("read the prompt"):
                    llama.eval(run)
            self._held.release()
        # The engine finds the head already in its cache, and reads only the tail.
        return llama.create_completion(
            llama.input_ids[: llama.n_tokens].tolist() + self._prompt.tail,
            stream=stream,
            logits_processor=LogitsProcessorList([self._process]),
            stopping_criteria=StoppingCriteriaList([self._release_error]),
            **self._settings,
        )

    def _process(self, input_ids: NDArray[np.intc], scores: Logits) -> Logits:
        """The user's wishes come first, so that the cut-off is judged among the tokens that they allow."""
        self._sampler = self._llama._sampler
        with self._held.catching():
            raw = np.array(scores)
            biased = raw.copy()
            for token, value in self._request.bias.items():  # passed on, it would remove every processor
                biased[token] += value
            for processor in self._request.processors:
                biased = processor(input_ids, biased)
            if not np.isfinite(np.max(biased)):
                raise UsageError("logit_bias or a logits processor left no token to choose")
            return self._boost.advance(biased, raw)
        return scores

    def _release_error(self, input_ids: NDArray[np.intc], logits: Logits) -> bool:
        self._held.release()
        return False

    @contextmanager
    def _step(self) -> Iterator[None]:
        # A prompt cache is keyed on token ids, which are the same for every image.
        cache, self._llama.cache = self._llama.cache, None
        try:
            with self._held.around_native_code():
                yield
        finally:
            self._llama.cache = cache

    @contextmanager
    def _own_state(self) -> Iterator[None]:
        """Afterwards, neither the image nor its first logits can reach a later call."""
        try:
            yield
        finally:
            if self._llama.model is not None and self._sampler in (None, self._llama._sampler):
                self._llama._sampler = None
                self._llama.reset()
