"""Which GPUs llama.cpp can see."""

import ctypes
from dataclasses import dataclass

from flb_edge.engine import compat, native

_DISCRETE, _INTEGRATED = 1, 2  # in ggml_backend_dev_type


@dataclass(frozen=True)
class Gpu:
    name: str
    description: str
    free: int
    total: int
    is_integrated: bool = False  # its memory is the system's
    handle: int | None = None


@dataclass(frozen=True)
class Placement:
    gpus: tuple[Gpu, ...] = ()  # the layers are spread over all, and the projector goes on the first
    layers: int = 0  # -1 is all of them
    projector_on_gpu: bool = False

    @property
    def device(self) -> str:
        return self.gpus[0].name if self.gpus else "cpu"


CPU = Placement()


def gpus() -> list[Gpu]:
    """Asking for a GPU's free memory opens it."""
    native.capture_model_log()
    registry, base = compat.library("ggml"), compat.library("ggml-base")
    registry.ggml_backend_dev_get.restype = ctypes.c_void_p
    base.ggml_backend_dev_name.restype = base.ggml_backend_dev_description.restype = ctypes.c_char_p
    found = []
    with native.attempt("open the GPU"):
        for index in range(registry.ggml_backend_dev_count()):
            device = ctypes.c_void_p(registry.ggml_backend_dev_get(ctypes.c_size_t(index)))
            if (kind := base.ggml_backend_dev_type(device)) in (_DISCRETE, _INTEGRATED):
                free, total = ctypes.c_size_t(), ctypes.c_size_t()
                base.ggml_backend_dev_memory(device, ctypes.byref(free), ctypes.byref(total))
                name = base.ggml_backend_dev_name(device).decode().lower()
                description = base.ggml_backend_dev_description(device).decode()
                is_integrated = kind == _INTEGRATED
                found.append(Gpu(name, description, free.value, total.value, is_integrated, device.value))
    return found
