"""Captions on a Jetson's CPU and Python, emulated, and compares with this machine: `make test-arm`.

It needs Linux, micromamba, and Debian's qemu-user and g++-aarch64-linux-gnu.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import tomli

from benchmarks.common import PHOTOS, SCRATCH, publish
from benchmarks.engines import build_engine
from flb_edge.store.resolve import resolve_model
from patches.builder.source import VERSION

MODEL, (OTHER_PHOTO, _, CAT) = "smolvlm-256m", PHOTOS
FOLDER = SCRATCH.resolve() / "arm"
MOST_KL = 0.1  # rounding alone gives this model 0.05 on average: see patches/README.md
# Cortex-A76 is the nearest that QEMU has to Orin's A78AE. Both have these instructions.
EMULATOR = ("qemu-aarch64", "-cpu", "cortex-a76", "-L", "/usr/aarch64-linux-gnu")
CROSS_BUILD = {
    "CC": "aarch64-linux-gnu-gcc",
    "CXX": "aarch64-linux-gnu-g++",
    "SKBUILD_WHEEL_TAGS": "py3-none-linux_aarch64",
    "CMAKE_ARGS": "-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 "
    "-DGGML_CPU_ARM_ARCH=armv8.2-a+dotprod+fp16 -DGGML_CUDA=OFF",
}


def emulated_python() -> list[str]:
    python = FOLDER / "python/bin/python3.10"
    if not python.exists():
        create = ["micromamba", "create", "-qy", "--platform=linux-aarch64", "--channel=conda-forge"]
        environment = {**os.environ, "CONDA_OVERRIDE_GLIBC": "2.35"}  # JetPack 6's
        subprocess.run([*create, f"--prefix={python.parents[1]}", "python=3.10"], env=environment, check=True)
    libraries = python.parents[1] / "lib"  # its modules need a newer libstdc++ than Debian's
    return [*EMULATOR, "-E", f"LD_LIBRARY_PATH={libraries}", str(python)]


def arm_packages() -> Path:
    """This machine's pip installs them, since an emulated one is slow."""
    folder = FOLDER / "packages"
    shutil.rmtree(folder, ignore_errors=True)
    needed = [
        requirement
        for project in ("pyproject.toml", "patches/pyproject.toml")
        for requirement in tomli.loads(Path(project).read_text())["project"]["dependencies"]
        if not requirement.startswith("llama-cpp-python")
    ]
    needed.append("exceptiongroup")  # pip reads anyio's markers for the Python that runs it
    platforms = [f"--platform=manylinux_2_{minor}_aarch64" for minor in range(17, 36)]
    options = [
        "--quiet",
        "--no-warn-conflicts",
        "--python-version=3.10",
        "--only-binary=:all:",
        f"--target={folder}",
        *platforms,
    ]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, *needed], check=True)
    return folder


def first_step(python: list[str], photo: Path, **environment: str) -> tuple[dict[str, str], np.ndarray]:
    out = FOLDER / "first_step.npy"
    command = [*python, "-m", "benchmarks.first_step", MODEL, str(photo), str(out)]
    done = subprocess.run(command, env=os.environ | environment, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout), np.load(out)


def divergences(reference: np.ndarray, other: np.ndarray) -> list[float]:
    return [round(float(value), 4) for value in (np.exp(reference) * (reference - other)).sum(axis=1)]


def main() -> None:
    if missing := [
        name for name in ("micromamba", EMULATOR[0], CROSS_BUILD["CXX"]) if not shutil.which(name)
    ]:
        raise SystemExit(f"install {' and '.join(missing)} first")
    resolve_model(MODEL)
    path = os.pathsep.join(map(str, (build_engine(f"arm-{VERSION}", "./patches", **CROSS_BUILD), arm_packages())))
    arm, arm_rows = first_step(emulated_python(), CAT, PYTHONPATH=path)
    native, native_rows = first_step([sys.executable], CAT)
    _, other_rows = first_step([sys.executable], OTHER_PHOTO)
    found = divergences(native_rows, arm_rows)
    same_tokens = bool((native_rows.argmax(axis=1) == arm_rows.argmax(axis=1)).all())
    figures = {"kl": found, "kl_of_another_photo": divergences(native_rows, other_rows)}
    publish(
        "arm", {"model": MODEL, "emulated": arm, "native": native, "same_first_tokens": same_tokens} | figures
    )
    if not (same_tokens and np.max(found) <= MOST_KL):
        raise SystemExit("the logits on Arm differ by more than rounding explains")


if __name__ == "__main__":
    main()
