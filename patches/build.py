"""Builds the pinned llama-cpp-python with this folder's patches: `python -m patches.build [FOLDER]`.

CMAKE_ARGS chooses the back end, as it does for the stock package.
"""

import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from flb_edge.installing import ENGINE

PIP = (sys.executable, "-m", "pip")


def patched_source(folder: Path) -> Path:
    subprocess.run(
        [*PIP, "download", "--no-deps", "--no-binary", "llama-cpp-python", ENGINE, "-d", folder], check=True
    )
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        archive.extractall(folder / "source", filter="data")
    (source,) = (folder / "source").iterdir()
    for patch in sorted(Path(__file__).resolve().parent.glob("*.patch")):
        subprocess.run(["patch", "--strip=1", "--fuzz=0", "--input", patch], cwd=source, check=True)
    return source


def main(destination: str = "dist") -> None:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            [*PIP, "wheel", "--no-deps", patched_source(Path(folder)), "-w", destination], check=True
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
