"""Where the user wants a model to run."""

from dataclasses import dataclass
from typing import Literal, get_args

from flb_edge.errors import UsageError, check_choice, check_count

Device = Literal["auto", "cpu", "gpu"]


@dataclass(frozen=True)
class DeviceOptions:
    device: Device = "auto"
    gpu_layers: int | None = None  # all of them by default
    projector_device: Device = "auto"  # auto follows `device`
    threads: int | None = None

    def __post_init__(self) -> None:
        check_choice("device", self.device, get_args(Device))
        check_choice("projector device", self.projector_device, get_args(Device))
        if self.gpu_layers is not None:
            check_count("GPU layers", self.gpu_layers, 0, 999)
        if self.threads is not None:
            check_count("threads", self.threads, 1, 256)
        if self.device == "cpu" and self.projector_device == "gpu":
            raise UsageError("the projector cannot be on the GPU when the device is cpu")
        if self.device == "gpu" and self.gpu_layers == 0 and self.projector_device == "cpu":
            raise UsageError("the device is gpu, but no layer and no projector would be on it")

    @property
    def needs_gpu(self) -> bool:
        return "gpu" in (self.device, self.projector_device)
