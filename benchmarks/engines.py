"""The builds of llama-cpp-python that benchmarks compare. Each is built once, and kept unpacked."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.common import SCRATCH
from patches.builder.source import PROJECT, UPSTREAM, VERSION

CPUS = {"native": "", "avx2": "-DGGML_NATIVE=OFF", "avx-vnni": "-DGGML_NATIVE=OFF -DGGML_AVX_VNNI=ON"}


def build_engine(name: str, project: str, **environment: str) -> Path:
    """The wheel that pip builds from `project`. `name` must change whenever the project does."""
    folder = SCRATCH.resolve() / name
    if not folder.exists():
        with tempfile.TemporaryDirectory() as wheels:
            options = ["--no-deps", "--no-cache-dir", "--no-binary=llama-cpp-python", f"--wheel-dir={wheels}"]
            command = [sys.executable, "-m", "pip", "wheel", *options, project]
            subprocess.run(command, env=os.environ | environment, check=True)
            shutil.unpack_archive(next(Path(wheels).glob("*.whl")), folder, "zip")
    return folder


def patched_engine(cpu: str = "native") -> Path:
    return build_engine(f"{cpu}-{VERSION}", str(PROJECT), CMAKE_ARGS=CPUS[cpu])


def stock_engine(cpu: str = "native") -> Path:
    return build_engine(f"{cpu}-{UPSTREAM}", f"llama-cpp-python==={UPSTREAM}", CMAKE_ARGS=CPUS[cpu])


def both_engines() -> dict[str, Path]:
    return {"unpatched": stock_engine(), "patched": patched_engine()}


def engine_of(checkout: Path, cpu: str) -> Path:
    """Another checkout's patches and kernels, under our builder."""
    with tempfile.TemporaryDirectory() as folder:
        project = shutil.copytree(checkout / "patches", Path(folder, "patches"))
        (project / "lanes").mkdir(exist_ok=True)
        files = sorted([*project.glob("*.patch"), *project.glob("lanes/*")])
        digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:8]
        shutil.copytree(PROJECT / "builder", project / "builder", dirs_exist_ok=True)
        shutil.copy(PROJECT / "pyproject.toml", project)
        return build_engine(f"{cpu}-other-{digest}", str(project), CMAKE_ARGS=CPUS[cpu])
