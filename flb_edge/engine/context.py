"""A Llama of our own, whose context holds many sequences and can be swapped for a larger one."""

import ctypes
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import llama_cpp
import numpy as np
from llama_cpp import Llama, _internals
from llama_cpp.llama_chat_format import LlamaChatCompletionHandler

from flb_edge.decoding.steps import Logits
from flb_edge.engine import native
from flb_edge.engine.devices import Placement

MAX_SEQUENCES = 256  # llama.cpp's limit
_loading = threading.Lock()


@dataclass(frozen=True)
class Size:
    cells: int = 768
    sequences: int = 32
    batch: int = 512

    def covering(self, other: "Size") -> "Size":
        return Size(
            max(self.cells, other.cells), max(self.sequences, other.sequences), max(self.batch, other.batch)
        )


class Entry(NamedTuple):
    """One token of a batch. It may belong to several sequences."""

    token: int
    position: int
    sequences: list[int]
    wants_logits: bool = False


def open_llama(
    model: Path, handler: LlamaChatCompletionHandler, placement: Placement, threads: int, writable: bool
) -> Llama:
    native.capture_model_log()
    on_gpu = placement.layers != 0
    with native.attempt(f"load the model {model}"), _streams_left_alone():
        return Llama(
            str(model),
            chat_handler=handler,
            use_mmap=not writable,
            n_ctx=8,  # Context replaces it
            n_gpu_layers=placement.layers,
            offload_kqv=on_gpu,
            op_offload=on_gpu,  # or large batches would still go to the GPU
            n_threads=threads,
            n_threads_batch=threads,
            flash_attn=True,
            no_perf=True,
            verbose=False,
        )


@contextmanager
def _streams_left_alone() -> Iterator[None]:
    """A quiet Llama points stdout and stderr at /dev/null while it loads, and other threads lose output."""
    modules = (vars(_internals), vars(llama_cpp.llama))
    with _loading:
        original = modules[0]["suppress_stdout_stderr"]
        for module in modules:
            module["suppress_stdout_stderr"] = lambda disable: nullcontext()
        try:
            yield
        finally:
            for module in modules:
                module["suppress_stdout_stderr"] = original


class Context:
    """Takes over from a Llama's own context, which has a single sequence."""

    def __init__(self, llama: Llama, size: Size) -> None:
        self.size = size
        self._vocabulary_size = llama.n_vocab()
        params = llama_cpp.llama_context_params.from_buffer_copy(llama.context_params)
        params.n_ctx = size.cells
        params.n_batch = params.n_ubatch = size.batch
        params.n_seq_max = params.n_outputs_max = size.sequences
        params.kv_unified = True  # sequences then share cells, and a copy is free
        params.flash_attn_type = llama_cpp.LLAMA_FLASH_ATTN_TYPE_AUTO  # on, wherever the device has it
        llama._ctx.close()
        with native.attempt(f"make room for {size.cells} tokens"):
            self._native = llama._ctx = _internals.LlamaContext(model=llama._model, params=params)
        self._batch = _internals.LlamaBatch(n_tokens=size.batch, embd=0, n_seq_max=size.sequences)

    @property
    def pointer(self) -> llama_cpp.llama_context_p:
        return llama_cpp.llama_context_p(self._native.ctx)

    def decode(self, entries: Sequence[Entry], checkpoint: Callable[[], None]) -> None:
        batch = self._batch.batch
        for start in range(0, len(entries), self.size.batch):
            checkpoint()
            portion = entries[start : start + self.size.batch]
            batch.n_tokens = len(portion)
            for row, entry in enumerate(portion):
                batch.token[row], batch.pos[row], batch.logits[row] = (
                    entry.token,
                    entry.position,
                    entry.wants_logits,
                )
                batch.n_seq_id[row] = len(entry.sequences)
                for index, sequence in enumerate(entry.sequences):
                    batch.seq_id[row][index] = sequence
            with native.attempt("run the model"):
                native.check(llama_cpp.llama_decode(self.pointer, batch))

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
        self._native.kv_cache_clear()
