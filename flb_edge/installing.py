"""The command that builds the engine for this machine's GPU."""

import platform
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

ENGINE = "llama-cpp-python==0.3.38"
_JETSON_ARCHITECTURES = {"tegra194": "72", "tegra234": "87", "tegra264": "110"}  # Xavier, Orin, Thor


@dataclass(frozen=True)
class Advice:
    backend: str
    command: str
    note: str = ""


def advice_for_this_machine() -> Advice:
    board = Path("/proc/device-tree/compatible")
    compatible = board.read_text(errors="replace") if board.exists() else ""
    return advice_for(sys.platform, platform.machine(), compatible, shutil.which("nvidia-smi") is not None)


def advice_for(system: str, machine: str, board: str, has_nvidia_driver: bool) -> Advice:
    if "nvidia,tegra" in board:
        architecture = next((a for chip, a in _JETSON_ARCHITECTURES.items() if chip in board), "native")
        # Without NO_VMM, CUDA reserves 32 GB of addresses, and Orin aborts on every image.
        flags = f"-DGGML_CUDA=on -DCMAKE_CUDA_ARCHITECTURES={architecture} -DGGML_CUDA_NO_VMM=ON"
        command = f"CUDACXX=/usr/local/cuda/bin/nvcc {_command(system, flags)}"
        return Advice("cuda", command, "on an 8 GB Jetson, caption with --projector-device cpu")
    if system == "darwin" and machine == "arm64":
        return Advice("metal", _command(system, "-DGGML_METAL=on"))
    if has_nvidia_driver:
        return Advice("cuda", _command(system, "-DGGML_CUDA=on"), "building needs the CUDA Toolkit")
    return Advice("cpu", _command(system, ""))


def _command(system: str, flags: str) -> str:
    install = f"python -m pip install --force-reinstall --no-cache-dir --no-deps {ENGINE}"
    if not flags:
        return install
    return f'$env:CMAKE_ARGS="{flags}"; {install}' if system == "win32" else f'CMAKE_ARGS="{flags}" {install}'
