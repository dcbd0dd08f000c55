"""Builds the pinned llama-cpp-python with this folder's patches: `python -m patches.build`."""

import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import click

from flb_edge.installing import BACKENDS, ENGINE, board_of_this_machine, build_environment

PIP = (sys.executable, "-m", "pip")
PATCHES = sorted(Path(__file__).resolve().parent.glob("*.patch"))


def download_source(folder: Path) -> Path:
    subprocess.run(
        [*PIP, "download", "--no-deps", "--no-binary", "llama-cpp-python", ENGINE, "-d", folder], check=True
    )
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        archive.extractall(folder / "source", filter="data")
    (source,) = (folder / "source").iterdir()
    return source


def apply(patch: Path, source: Path) -> None:
    subprocess.run(["patch", "--strip=1", "--fuzz=0", "--forward", "--input", patch], cwd=source, check=True)


@click.command()
@click.option("--backend", type=click.Choice(BACKENDS), default="cpu", show_default=True)
@click.option("--out", type=click.Path(path_type=Path), default="dist", show_default=True)
def main(backend: str, out: Path) -> None:
    """Build a patched wheel. Your own CMAKE_ARGS are added to the back end's."""
    needed = build_environment(backend, board_of_this_machine())
    flags = " ".join(each.get("CMAKE_ARGS", "") for each in (needed, os.environ))
    with tempfile.TemporaryDirectory() as folder:
        source = download_source(Path(folder))
        for patch in PATCHES:
            apply(patch, source)
        environment = {**needed, **os.environ, "CMAKE_ARGS": flags.strip()}
        subprocess.run([*PIP, "wheel", "--no-deps", source, "-w", out], env=environment, check=True)


if __name__ == "__main__":
    main()
