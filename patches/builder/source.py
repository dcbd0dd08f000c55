"""The pinned source of llama-cpp-python: fetching it, and patching it."""

import shutil
import subprocess
import sys
from pathlib import Path

import patch_ng
import tomli

PROJECT = Path(__file__).resolve().parents[1]
PATCHES, KERNELS = sorted(PROJECT.glob("*.patch")), PROJECT / "lanes"
VERSION: str = tomli.loads((PROJECT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["version"]
UPSTREAM = VERSION.partition("+")[0]
_SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"


def download(folder: Path) -> Path:
    """Through pip, so that the user's index, proxy and certificates apply."""
    pinned = folder / "requirements.txt"
    pinned.write_text(f"llama-cpp-python==={UPSTREAM} --hash=sha256:{_SHA256}\n")
    options = ["--no-deps", "--no-binary", "llama-cpp-python", "--no-build-isolation"]
    subprocess.run(
        [sys.executable, "-m", "pip", "download", *options, "-r", pinned, "-d", folder], check=True
    )
    shutil.unpack_archive(next(folder.glob("*.tar.gz")), folder / "source")  # its digest vouches for it
    (source,) = (folder / "source").iterdir()
    return source


def read_patch(path: Path) -> patch_ng.PatchSet:
    return patch_ng.fromstring(path.read_text(encoding="utf-8").encode())  # as text: git may have added CRs


def tune(source: Path) -> None:
    for path in PATCHES:
        if not read_patch(path).apply(root=source):
            raise SystemExit(f"{path.name} does not apply to llama-cpp-python {UPSTREAM}")
    shutil.copytree(KERNELS, source / "vendor/llama.cpp/ggml/src/ggml-cpu/lanes")
    package = source / "llama_cpp/__init__.py"
    package.write_text(package.read_text().replace(f'"{UPSTREAM}"', f'"{VERSION}"'))
