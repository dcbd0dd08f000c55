"""What goes on the GPU. Memory is checked first, because running out of it can abort the process."""

import logging
from string import digits

import psutil

from flb_edge.engine import devices
from flb_edge.engine.context import count_layers
from flb_edge.engine.devices import CPU, Gpu, Placement
from flb_edge.errors import EngineError
from flb_edge.runtime.device_options import DeviceOptions
from flb_edge.runtime.fallback import NoGpu
from flb_edge.store.gguf_files import ModelFiles

_BUFFERS = 512 * 2**20  # a folder's KV cache, of up to 360 MiB, and the compute buffers
_MARGIN = 1024 * 2**20  # for the driver's kernels and scratch pool: what llama.cpp's own --fit leaves free
_log = logging.getLogger("flb_edge")


def place(files: ModelFiles, options: DeviceOptions) -> Placement:
    """What the user placed by name is not held to the margin."""
    if options.device == "cpu":
        return CPU
    gpus = _alike(devices.gpus())
    first, free = gpus[0], sum(gpu.free for gpu in gpus)
    layers = -1 if options.gpu_layers is None else options.gpu_layers
    margin = _MARGIN if layers < 0 else 0
    if first.is_integrated:  # what stays on the CPU takes the same memory, and is not mapped
        _check_room("the system", psutil.virtual_memory().available, files.size + _BUFFERS + margin)
    share = min(1, layers / count_layers(files.model)) if layers > 0 else abs(layers)
    text = int(share * files.model.stat().st_size) + _BUFFERS
    _check_room(first.name, free, text + margin * len(gpus))
    if options.projector_device == "cpu":
        return Placement(gpus, layers, False)
    # llama.cpp spreads the layers in proportion to free memory.
    with_projector = text * first.free // free + files.projector.stat().st_size
    if options.projector_device == "gpu" or layers == 0:
        _check_room(first.name, first.free, with_projector)
    elif with_projector + _MARGIN > first.free:
        _log.warning("%s has too little free memory for the projector, which stays on the CPU", first.name)
        return Placement(gpus, layers, False)
    return Placement(gpus, layers, True)


def _alike(found: list[Gpu]) -> tuple[Gpu, ...]:
    """Discrete ones if there are any, as in llama.cpp, and of one back end, since two may list one card."""
    if not found:
        raise NoGpu("no GPU is available to this build; see `flb-edge doctor`")
    best = [gpu for gpu in found if not gpu.is_integrated] or found[:1]
    return tuple(gpu for gpu in best if gpu.name.rstrip(digits) == best[0].name.rstrip(digits))


def _check_room(name: str, free: int, needed: int) -> None:
    if needed > free:
        raise EngineError(f"{name} has {free >> 20} MiB free and the model needs {needed >> 20}")
