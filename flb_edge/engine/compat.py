"""Every private name of llama-cpp-python that we use. Start here when moving to another version."""

import ctypes
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, cast

import llama_cpp
from llama_cpp import Llama, _internals, llama_chat_format
from llama_cpp._ctypes_extensions import load_shared_library
from llama_cpp._internals import LlamaBatch, LlamaContext, LlamaModel, LlamaSampler
from llama_cpp.llama_grammar import LlamaGrammar

__all__ = ["LlamaBatch", "LlamaModel"]

VERSION = "0.3.38"  # the one that this file was checked against
SAMPLER_SETTINGS = inspect.signature(Llama._init_sampler).parameters.keys()
as_chat: Any = llama_chat_format._convert_completion_to_chat
as_tool_call: Any = llama_chat_format._convert_completion_to_chat_function


def library(name: str) -> ctypes.CDLL:
    """A wheel holds each library several times, and only the copy that llama.cpp links has its state."""
    found: ctypes.CDLL = llama_cpp.llama_cpp._lib
    if sys.platform == "win32":  # where a library's symbols are not found through one that links it
        found = load_shared_library(name, llama_cpp.llama_cpp._base_path)
    return found


def model_of(llama: Llama) -> LlamaModel:
    return llama._model


def context_of(llama: Llama) -> LlamaContext:
    return llama._ctx


def is_recurrent(llama: Llama) -> bool:
    return bool(llama._is_recurrent or llama._is_hybrid)


def keeps_every_output(llama: Llama) -> bool:
    return bool(llama._logits_all or llama.context_params.embeddings)


def on_close(llama: Llama, callback: Callable[[], None]) -> None:
    """`callback` runs before the model is freed."""
    llama._stack.callback(callback)


def replace_context(llama: Llama, params: llama_cpp.llama_context_params) -> LlamaContext:
    llama.reset()
    llama._ctx.close()
    llama._ctx = LlamaContext(model=llama._model, params=params)
    if adapter := cast(Any, llama._lora_adapter):  # it was set on the old context
        adapters = (llama_cpp.llama_adapter_lora_p_ctypes * 1)(adapter)
        llama_cpp.llama_set_adapters_lora(llama.ctx, adapters, 1, (ctypes.c_float * 1)(llama.lora_scale))
    return llama._ctx


def reclaim(llama: Llama) -> bool:
    """Whether the Llama's own methods have written to its context. If so, it forgets that they have."""
    if was_used := bool(llama.n_tokens or llama._sampler):
        llama._sampler = None
        llama.reset()
    return was_used


def new_sampler(llama: Llama, **settings: Any) -> LlamaSampler:
    sampler: LlamaSampler = llama._init_sampler(**settings)
    return sampler


def compiles(llama: Llama, grammar: LlamaGrammar) -> bool:
    """The bindings would put a grammar that does not into the sampler as a null pointer."""
    text, root = grammar._grammar.encode(errors="replace"), grammar._root.encode()
    if sampler := llama_cpp.llama_sampler_init_grammar(llama._model.vocab, text, root):
        llama_cpp.llama_sampler_free(sampler)
    return bool(sampler)


@contextmanager
def streams_left_alone() -> Iterator[None]:
    """A quiet Llama points stdout and stderr at /dev/null while it loads, and other threads lose output."""
    modules = (vars(_internals), vars(llama_cpp.llama))
    original = modules[0]["suppress_stdout_stderr"]
    for module in modules:
        module["suppress_stdout_stderr"] = lambda disable: nullcontext()
    try:
        yield
    finally:
        for module in modules:
            module["suppress_stdout_stderr"] = original
