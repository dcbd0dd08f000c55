"""Which GPUs llama.cpp can see, and what goes on them."""

import ctypes
import logging
import sys
from dataclasses import dataclass

from llama_cpp import _ggml
from llama_cpp._ctypes_extensions import load_shared_library

from flb_edge.engine import native
from flb_edge.errors import EngineError
from flb_edge.options import DeviceOptions
from flb_edge.store.gguf_files import ModelFiles

_GPU_TYPES = (1, 2)  # discrete and integrated, in ggml_backend_dev_type
_WORKSPACE = 400 * 2**20  # an allowance for the KV cache and compute buffers
_log = logging.getLogger("flb_edge")


@dataclass(frozen=True)
class Gpu:
    name: str
    description: str
    free: int
    total: int


@dataclass(frozen=True)
class Placement:
    device: str = "cpu"
    layers: int = 0  # -1 is all of them
    projector_on_gpu: bool = False


CPU = Placement()


def gpus() -> list[Gpu]:
    native.capture_model_log()
    registry = _ggml.libggml
    # Only Windows does not find a library's symbols through the library that links it.
    base = load_shared_library("ggml-base", _ggml.libggml_base_path) if sys.platform == "win32" else registry
    registry.ggml_backend_dev_get.restype = ctypes.c_void_p
    base.ggml_backend_dev_name.restype = base.ggml_backend_dev_description.restype = ctypes.c_char_p
    found = []
    for index in range(registry.ggml_backend_dev_count()):
        device = ctypes.c_void_p(registry.ggml_backend_dev_get(ctypes.c_size_t(index)))
        if base.ggml_backend_dev_type(device) in _GPU_TYPES:
            free, total = ctypes.c_size_t(), ctypes.c_size_t()
            base.ggml_backend_dev_memory(device, ctypes.byref(free), ctypes.byref(total))
            name, description = base.ggml_backend_dev_name(device), base.ggml_backend_dev_description(device)
            found.append(Gpu(name.decode().lower(), description.decode(), free.value, total.value))
    return found


def place(files: ModelFiles, options: DeviceOptions) -> Placement:
    """Checks memory first, because a projector that does not fit aborts the process."""
    found = [] if options.device == "cpu" else gpus()
    if not found:
        if options.needs_gpu:
            raise EngineError("no GPU is available to this build; see `flb-edge doctor`")
        return CPU
    gpu = found[0]
    layers = -1 if options.gpu_layers is None else options.gpu_layers
    # A layer count is the user's own judgement of what fits.
    needed = _WORKSPACE + (files.model.stat().st_size if layers < 0 else 0)
    if needed > sum(each.free for each in found):
        raise EngineError(f"{gpu.name} has {gpu.free >> 20} MiB free and the model needs {needed >> 20}")
    projector_on_gpu = options.projector_device != "cpu"
    if projector_on_gpu and needed / len(found) + files.projector.stat().st_size > gpu.free:
        if options.projector_device == "gpu" or (options.needs_gpu and layers == 0):
            raise EngineError(f"{gpu.name} has too little free memory for the projector")
        _log.warning("%s has too little free memory for the projector, which stays on the CPU", gpu.name)
        projector_on_gpu = False
    return Placement(gpu.name, layers, projector_on_gpu) if layers or projector_on_gpu else CPU
