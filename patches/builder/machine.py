"""What this machine can build. Run as a script, it says so in one line."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

_BOARD = Path("/proc/device-tree/compatible")
_USUAL_TOOLKIT = "/usr/local/cuda"
_JETSON_ARCHITECTURES = {"tegra194": "72", "tegra234": "87", "tegra264": "110"}  # Xavier, Orin, Thor
_COMPILER_ADVICE = {
    "linux": "run `sudo apt install build-essential` or `sudo dnf install gcc-c++`",
    "darwin": "run `xcode-select --install`",
    "win32": 'install Visual Studio Build Tools with "Desktop development with C++"',
}


@dataclass(frozen=True)
class Plan:
    backend: str
    flags: list[str] = field(default_factory=list)
    nvcc: str | None = None
    note: str = ""

    def environment(self) -> dict[str, str]:
        """The user's own flags come last, so they win."""
        flags = " ".join([*self.flags, os.environ.get("CMAKE_ARGS", "")]).strip()
        return {"CMAKE_ARGS": flags} | ({"CUDACXX": self.nvcc} if self.nvcc else {})


def plan() -> Plan:
    if sys.platform == "darwin":
        return Plan("metal" if platform.machine() == "arm64" else "cpu")  # upstream turns Metal on
    board = _BOARD.read_text(errors="replace") if _BOARD.exists() else ""
    is_jetson = "nvidia,tegra" in board
    # A toolkit is not enough: without a driver, a CUDA build does not even import.
    if not is_jetson and "GPU " not in _output_of("nvidia-smi", "--list-gpus"):
        return Plan("cpu")
    nvcc = _find_nvcc()
    architecture = next((a for chip, a in _JETSON_ARCHITECTURES.items() if chip in board), "native")
    if nvcc is None or not _can_compile(nvcc, architecture):
        lack = f"{nvcc} lacks cuBLAS, or does not suit this GPU or compiler" if nvcc else "nvcc is missing"
        toolkit = "JetPack's CUDA Toolkit" if is_jetson else "the CUDA Toolkit"
        return Plan("cpu", note=f"{lack}, so a build would not use the GPU: install {toolkit} first")
    if not is_jetson:
        return Plan("cuda", ["-DGGML_CUDA=ON"], nvcc)  # llama.cpp finds the card's architecture
    flags = ["-DGGML_CUDA=ON", f"-DCMAKE_CUDA_ARCHITECTURES={architecture}"]
    return Plan("cuda", flags, nvcc, "on an 8 GB Jetson, caption with --projector-device cpu")


def missing_compiler() -> str:
    """What to install, or nothing if there is a compiler."""
    if _has_compiler():
        return ""
    advice = _COMPILER_ADVICE.get(sys.platform, "install one")
    return (
        f"building the engine needs a C++ compiler: {advice}; or see docs/installing.md for prebuilt wheels"
    )


def _has_compiler() -> bool:
    if sys.platform == "win32":
        vswhere = Path(
            os.environ.get("PROGRAMFILES(X86)", ""), "Microsoft Visual Studio/Installer/vswhere.exe"
        )
        tools = [f"Microsoft.VisualStudio.Component.VC.Tools.{cpu}" for cpu in ("x86.x64", "ARM64")]
        query = ["-products", "*", "-requiresAny", "-requires", *tools, "-property", "installationPath"]
        if shutil.which("cl") or _output_of(str(vswhere), *query):
            return True
    chosen = os.environ.get("CXX")
    commands = [[chosen], shlex.split(chosen)] if chosen else [["c++"], ["g++"], ["clang++"]]
    # It is run, since a Mac with no compiler has a stand-in of that name.
    return any(_output_of(*command, "--version") for command in commands)


def _find_nvcc() -> str | None:
    toolkits = (os.environ.get("CUDA_PATH"), os.environ.get("CUDA_HOME"), _USUAL_TOOLKIT)
    folders = [*os.get_exec_path(), *(str(Path(root, "bin")) for root in toolkits if root)]
    return os.environ.get("CUDACXX") or shutil.which("nvcc", path=os.pathsep.join(folders))


def _can_compile(nvcc: str, architecture: str) -> bool:
    if sys.platform == "win32":
        return True  # nvcc runs only with the environment that Visual Studio gives the build
    with tempfile.TemporaryDirectory() as folder:
        trial = Path(folder, "trial.cu")
        trial.write_text("#include <cublas_v2.h>\n#include <functional>\n")
        target = "native" if architecture == "native" else f"sm_{architecture}"
        host = [f"-ccbin={compiler}"] if (compiler := os.environ.get("CUDAHOSTCXX")) else []
        _output_of(nvcc, "-std=c++17", f"-arch={target}", *host, "-c", str(trial), "-o", f"{trial}.o")
        return Path(f"{trial}.o").exists()


def _output_of(*command: str) -> str:
    """Nothing, if the program is missing or fails."""
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=60, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.strip()


if __name__ == "__main__":
    if lack := missing_compiler():
        sys.exit(f"flb-edge: {lack}")
    found = plan()
    parts = (f"building the tuned engine for {found.backend}, which takes some minutes", found.note)
    print("flb-edge:", "; ".join(filter(None, parts)), file=sys.stderr)
