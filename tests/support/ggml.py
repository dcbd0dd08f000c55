"""Just enough of ggml's C API to compute a small graph on the CPU, with memory reused as llama.cpp does."""

import ctypes
from functools import partial

import numpy as np
from gguf import GGMLQuantizationType as TensorType

from flb_edge.engine import compat


class _Params(ctypes.Structure):
    _fields_ = (("size", ctypes.c_size_t), ("buffer", ctypes.c_void_p), ("no_alloc", ctypes.c_bool))


def _call(name, *arguments):
    """Whole numbers and pointers pass alike, in 64 bits."""
    function = compat.library("ggml-cpu" if "backend_cpu" in name else "ggml-base")[f"ggml_{name}"]
    function.restype = ctypes.c_void_p
    return function(*map(_as_c, arguments))


def _as_c(value):
    if isinstance(value, ctypes.Structure):
        return value
    return ctypes.c_float(value) if isinstance(value, float) else ctypes.c_void_p(int(value or 0))


class Graph:
    """Any other method is the ggml operation of that name. It is computed once."""

    def __init__(self, keeps_inputs=False):
        self._context = _call("init", _Params(2**20, None, True))
        self._inputs, self._keeps_inputs = {}, keeps_inputs

    def __getattr__(self, name):
        return partial(_call, name, self._context)

    def tensor(self, values, kind=None, shape=None):
        kind = kind or {np.float32: TensorType.F32, np.float16: TensorType.F16}[values.dtype.type]
        tensor = self.new_tensor_4d(kind, *(*reversed(shape or values.shape), 1, 1, 1)[:4])
        _call("set_input", tensor)
        if self._keeps_inputs:  # as a model's weights are kept
            _call("set_output", tensor)
        self._inputs[tensor] = np.ascontiguousarray(values)
        return tensor

    def compute(self, node, shape, threads):
        graph, backend = self.new_graph(), _call("backend_cpu_init")
        allocator = _call("gallocr_new", _call("backend_cpu_buffer_type"))
        _call("build_forward_expand", graph, node)
        _call("gallocr_alloc_graph", allocator, graph)
        for tensor, values in self._inputs.items():
            _call("backend_tensor_set", tensor, values.ctypes.data, 0, values.nbytes)
        _call("backend_cpu_set_n_threads", backend, threads)
        _call("backend_graph_compute", backend, graph)
        result = np.empty(shape, np.float32)
        _call("backend_tensor_get", node, result.ctypes.data, 0, result.nbytes)
        _call("gallocr_free", allocator)
        _call("backend_free", backend)
        self.free()
        return result
