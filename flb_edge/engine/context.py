"""Opens a Llama, and gives it a context that holds many sequences and can be swapped for a larger one."""

import ctypes
import os
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import llama_cpp
import numpy as np
from llama_cpp import Llama
from llama_cpp.llama_chat_format import LlamaChatCompletionHandler

from flb_edge.decoding.interface import Logits
from flb_edge.engine import compat, native
from flb_edge.engine.devices import Gpu, Placement

MAX_SEQUENCES = 256  # llama.cpp's limit
_loading = threading.Lock()
if sys.platform != "win32":  # or a forked process could inherit it held
    os.register_at_fork(
        before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release
    )


class Size(NamedTuple):
    cells: int = 768
    sequences: int = 32
    batch: int = 512

    def covering(self, other: "Size") -> "Size":
        return Size(*map(max, self, other))


class Entry(NamedTuple):
    """One token of a batch. It may belong to several sequences."""

    token: int
    position: int
    sequences: list[int]
    wants_logits: bool = False


class _PlacedLlama(Llama):
    """Left to itself, llama.cpp opens every GPU, even with no layer to put on one."""

    def __init__(self, gpus: Sequence[Gpu], **keywords: Any) -> None:
        self._devices = _device_list(gpus)
        super().__init__(**keywords)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "model_params":  # Llama takes no list of devices
            value.devices = ctypes.addressof(self._devices)
        super().__setattr__(name, value)


def _device_list(gpus: Sequence[Gpu]) -> "ctypes.Array[ctypes.c_void_p]":
    return (ctypes.c_void_p * (len(gpus) + 1))(*(gpu.handle for gpu in gpus))


def count_layers(model: Path) -> int:
    """As `n_gpu_layers` counts them, with the output layer. No weight is read."""
    params, no_devices = llama_cpp.llama_model_default_params(), _device_list([])
    params.vocab_only, params.devices = True, ctypes.addressof(no_devices)
    with (
        native.attempt(f"load the model {model}"),
        closing(compat.LlamaModel(path_model=str(model), params=params)) as opened,
    ):
        metadata = opened.metadata()
    return int(metadata.get(f"{metadata['general.architecture']}.block_count", 0)) + 1


def open_llama(
    model: Path, handler: LlamaChatCompletionHandler, placement: Placement, threads: int, writable: bool
) -> Llama:
    native.capture_model_log()
    gpus = placement.gpus if placement.layers else ()
    with native.attempt(f"load the model {model}"), _loading, compat.streams_left_alone():
        return _PlacedLlama(
            gpus,
            model_path=str(model),
            chat_handler=handler,
            # An integrated GPU copies the weights, so a mapping would put them in the same memory twice.
            use_mmap=not (writable or any(gpu.is_integrated for gpu in gpus)),
            n_ctx=8,  # Context replaces it
            n_gpu_layers=placement.layers,
            n_threads=threads,
            n_threads_batch=threads,
            flash_attn=True,
            no_perf=True,
            verbose=False,
        )


class Context:
    """Takes over from a Llama's own context, which has a single sequence."""

    def __init__(self, llama: Llama, size: Size) -> None:
        self.size = size
        self._vocabulary_size = llama.n_vocab()
        params = llama_cpp.llama_context_params.from_buffer_copy(llama.context_params)
        params.n_ctx = size.cells
        # An app's Llama goes on using this context for its own calls, so nothing that it has is taken away.
        params.n_batch, params.n_ubatch = max(params.n_batch, size.batch), size.batch
        params.n_seq_max = max(params.n_seq_max, size.sequences)
        if not compat.keeps_every_output(llama):
            params.n_outputs_max = size.sequences
        params.kv_unified = True  # sequences then share cells, and a copy is free
        if params.flash_attn_type == llama_cpp.LLAMA_FLASH_ATTN_TYPE_ENABLED:
            params.flash_attn_type = llama_cpp.LLAMA_FLASH_ATTN_TYPE_AUTO  # on, where the device has it
        with native.attempt(f"make room for {size.cells} tokens"):
            self._native = compat.replace_context(llama, params)
        self._batch = compat.LlamaBatch(n_tokens=size.batch, embd=0, n_seq_max=size.sequences)

    @property
    def pointer(self) -> llama_cpp.llama_context_p:
        return llama_cpp.llama_context_p(self._native.ctx)

    def decode(self, entries: Sequence[Entry], checkpoint: Callable[[], None]) -> None:
        batch = self._batch.batch
        for start in range(0, len(entries), self.size.batch):
            checkpoint()
            portion = entries[start : start + self.size.batch]
            batch.n_tokens = len(portion)
            for row, (token, position, sequences, wants_logits) in enumerate(portion):
                batch.token[row], batch.pos[row], batch.logits[row] = token, position, wants_logits
                batch.n_seq_id[row] = len(sequences)
                for index, sequence in enumerate(sequences):
                    batch.seq_id[row][index] = sequence
            with native.attempt("run the model"):
                native.check(llama_cpp.llama_decode(self.pointer, batch))
                llama_cpp.llama_synchronize(self.pointer)  # a GPU that hangs must do so here

    def logits(self, row: int) -> Logits:
        """A copy of one row of the last batch."""
        values = ctypes.cast(llama_cpp.llama_get_logits_ith(self.pointer, row), ctypes.c_void_p)
        assert values.value is not None
        return np.array((ctypes.c_float * self._vocabulary_size).from_address(values.value), dtype=np.float32)

    def truncate(self, sequence: int, position: int) -> None:
        with native.attempt("rewind the model"):
            native.check(not self._native.kv_cache_seq_rm(sequence, position, -1))

    def copy(self, source: int, target: int, end: int) -> None:
        self.truncate(target, 0)
        self._native.kv_cache_seq_cp(source, target, 0, end)

    def clear(self) -> None:
        with native.attempt("empty the cache"):
            self._native.kv_cache_clear()
