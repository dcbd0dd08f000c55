"""The command that builds the engine for this machine's GPU."""

import platform
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

ENGINE = "llama-cpp-python==0.3.38"
BACKENDS = ("cpu", "cuda", "metal", "jetson")
_JETSON_ARCHITECTURES = {"tegra194": "72", "tegra234": "87", "tegra264": "110"}  # Xavier, Orin, Thor


@dataclass(frozen=True)
class Advice:
    backend: str
    command: str
    note: str = ""


def board_of_this_machine() -> str:
    board = Path("/proc/device-tree/compatible")
    return board.read_text(errors="replace") if board.exists() else ""


def build_environment(backend: str, board: str) -> dict[str, str]:
    if backend == "jetson":
        architecture = next((a for chip, a in _JETSON_ARCHITECTURES.items() if chip in board), "native")
        # Without NO_VMM, CUDA reserves 32 GB of addresses, and Orin aborts on every image.
        flags = f"-DGGML_CUDA=on -DCMAKE_CUDA_ARCHITECTURES={architecture} -DGGML_CUDA_NO_VMM=ON"
        return {"CUDACXX": "/usr/local/cuda/bin/nvcc", "CMAKE_ARGS": flags}
    return {} if backend == "cpu" else {"CMAKE_ARGS": f"-DGGML_{backend.upper()}=on"}


def advice_for_this_machine() -> Advice:
    has_nvidia_driver = shutil.which("nvidia-smi") is not None
    return advice_for(sys.platform, platform.machine(), board_of_this_machine(), has_nvidia_driver)


def advice_for(system: str, machine: str, board: str, has_nvidia_driver: bool) -> Advice:
    def command(backend: str) -> str:
        setting = '$env:{}="{}"; ' if system == "win32" else '{}="{}" '
        settings = "".join(setting.format(*item) for item in build_environment(backend, board).items())
        return f"{settings}python -m pip install --force-reinstall --no-cache-dir --no-deps {ENGINE}"

    if "nvidia,tegra" in board:
        return Advice("cuda", command("jetson"), "on an 8 GB Jetson, caption with --projector-device cpu")
    if system == "darwin" and machine == "arm64":
        return Advice("metal", command("metal"))
    if has_nvidia_driver:
        return Advice("cuda", command("cuda"), "building needs the CUDA Toolkit")
    return Advice("cpu", command("cpu"))
