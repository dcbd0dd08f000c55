"""A loaded model's norm weights, overwritten in place."""

import ctypes
from collections.abc import Iterable, Mapping

import llama_cpp
import numpy as np
from llama_cpp import Llama
from numpy.typing import NDArray

from flb_edge.engine import compat, native
from flb_edge.errors import FLBError

Values = Mapping[str, NDArray[np.float32]]
# llama_model::get_tensor(const char *), as GCC and Clang spell it. The C API has no way to a tensor.
_GET_TENSOR = "_ZNK11llama_model10get_tensorEPKc"
_Lookup = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p)
_Measure = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_void_p)
_Transfer = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)


class NormWeights:
    """The model must not be memory-mapped, since a write to the mapping would crash."""

    def __init__(self, llama: Llama, names: Iterable[str]) -> None:
        assert llama.model_params.load_mode == llama_cpp.LLAMA_LOAD_MODE_NONE
        library = compat.library("llama")
        if not hasattr(library, _GET_TENSOR):
            raise FLBError("adapt cannot reach the model's weights in this build of llama.cpp")
        find, size = _Lookup((_GET_TENSOR, library)), _Measure(("ggml_nbytes", library))
        read, self._write = (_Transfer((f"ggml_backend_tensor_{verb}", library)) for verb in ("get", "set"))
        self._llama = llama
        self._tensors = {name: find(llama.model, name.encode()) for name in names}
        self.original = {name: np.empty(llama.n_embd(), np.float32) for name in self._tensors}
        for name, values in self.original.items():
            if size(self._tensors[name]) != values.nbytes:
                raise FLBError(f"adapt needs 32-bit norm weights, and this model's {name} is not")
            with native.attempt("read the norm weights"):
                read(self._tensors[name], values.ctypes.data, 0, values.nbytes)

    def write(self, norm_weights: Values) -> None:
        """Ctrl-C waits until all are written."""
        with native.attempt("write the norm weights"):
            if compat.context_of(self._llama).ctx is not None:
                llama_cpp.llama_synchronize(self._llama.ctx)
            for name, tensor in self._tensors.items():
                values = np.ascontiguousarray(norm_weights[name], np.float32)
                self._write(tensor, values.ctypes.data, 0, values.nbytes)

    def restore(self) -> None:
        if self._llama.model is not None:
            self.write(self.original)
