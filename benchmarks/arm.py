"""Captions on a Jetson's and an Apple-class CPU, emulated, and compares with this machine: `make test-arm`.

It needs Linux, micromamba, and Debian's qemu-user and g++-aarch64-linux-gnu.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import tomli

from benchmarks.arm_trace import instructions
from benchmarks.common import PHOTOS, SCRATCH, divergences, publish
from benchmarks.engines import build_engine
from flb_edge.store.resolve import resolve_model
from patches.builder.source import VERSION

MODEL, (OTHER_PHOTO, _, CAT) = "smolvlm-256m", PHOTOS
FOLDER = SCRATCH.resolve() / "arm"
MOST_KL = 0.1  # rounding alone can give this model 0.05: see docs/models.md#the-first-step
# QEMU's nearest CPU, the instructions to build for, and the one that products should use.
CPUS = {
    "orin": ("cortex-a76", "armv8.2-a+dotprod+fp16", "sdot"),
    "apple-m2": ("max,sve=off,sme=off,pauth=off", "armv8.6-a+dotprod+fp16+i8mm", "smmla"),
}
EMULATOR, COMPILER = "qemu-aarch64", "aarch64-linux-gnu-g++"


def cross_built(name: str) -> Path:
    flags = "-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DGGML_CUDA=OFF"
    return build_engine(
        f"{name}-{VERSION}",
        "./patches",
        CC="aarch64-linux-gnu-gcc",
        CXX=COMPILER,
        SKBUILD_WHEEL_TAGS="py3-none-linux_aarch64",
        CMAKE_ARGS=f"{flags} -DGGML_CPU_ARM_ARCH={CPUS[name][1]}",
    )


def emulated_python(cpu: str) -> list[str]:
    python = FOLDER / "python/bin/python3.10"
    if not python.exists():
        create = ["micromamba", "create", "-qy", "--platform=linux-aarch64", "--channel=conda-forge"]
        environment = {**os.environ, "CONDA_OVERRIDE_GLIBC": "2.35"}  # JetPack 6's
        subprocess.run([*create, f"--prefix={python.parents[1]}", "python=3.10"], env=environment, check=True)
    libraries = python.parents[1] / "lib"  # its modules need a newer libstdc++ than Debian's
    return [
        EMULATOR,
        "-cpu",
        cpu,
        "-L",
        "/usr/aarch64-linux-gnu",
        "-E",
        f"LD_LIBRARY_PATH={libraries}",
        str(python),
    ]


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


def first_step(python: list[str], photo: Path, **environment: str) -> tuple[dict[str, Any], np.ndarray]:
    out = FOLDER / "first_step.npy"
    command = [*python, "-m", "benchmarks.first_step", MODEL, str(photo), str(out)]
    done = subprocess.run(command, env=os.environ | environment, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout), np.load(out)


def emulate(name: str, packages: Path, native_rows: np.ndarray) -> dict[str, Any]:
    (cpu, _, wanted), log = CPUS[name], FOLDER / "qemu.log"
    path = os.pathsep.join(map(str, (cross_built(name), packages)))
    tracing = {"QEMU_LOG": "in_asm", "QEMU_LOG_FILENAME": str(log)}
    found, rows = first_step(emulated_python(cpu), CAT, PYTHONPATH=path, **tracing)
    reached = instructions(log.read_bytes(), found.pop("spans"))
    kl = divergences(native_rows, rows).round(4).tolist()
    if max(kl) > MOST_KL or (native_rows.argmax(axis=1) != rows.argmax(axis=1)).any():
        raise SystemExit(f"the logits on {name} differ by more than rounding explains: {kl}")
    if not all(counts[wanted] and not counts["smull or smlal"] for counts in reached.values()):
        raise SystemExit(f"products on {name} do not all use {wanted}: {reached}")
    return found | {"kl": kl, "instructions": reached}


def main() -> None:
    if missing := [name for name in ("micromamba", EMULATOR, COMPILER) if not shutil.which(name)]:
        raise SystemExit(f"install {' and '.join(missing)} first")
    resolve_model(MODEL)
    packages = arm_packages()
    native, native_rows = first_step([sys.executable], CAT)
    other = divergences(native_rows, first_step([sys.executable], OTHER_PHOTO)[1]).round(4).tolist()
    figures = {"model": MODEL, "native_caption": native["caption"], "kl_of_another_photo": other}
    publish("arm", figures | {name: emulate(name, packages, native_rows) for name in CPUS})


if __name__ == "__main__":
    main()
