"""The hooks that pip calls (PEP 517). Only the wheel needs the source; the rest comes from pyproject.toml."""

import os
import tempfile
from pathlib import Path

from scikit_build_core import build as upstream

from . import machine, source

Settings = dict[str, list[str] | str] | None

build_sdist = upstream.build_sdist
prepare_metadata_for_build_wheel = upstream.prepare_metadata_for_build_wheel


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    if lack := machine.missing_compiler():
        raise SystemExit(f"flb-edge: {lack}")
    return ["cmake>=3.24", "ninja"]  # an older CMake compiles CUDA for every card, not just this one


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    destination = str(Path(wheel_directory).resolve())
    os.environ.update(machine.plan().environment())
    with tempfile.TemporaryDirectory() as folder:
        tree = source.download(Path(folder))
        source.tune(tree)
        os.chdir(tree)
        try:
            # Inside the tree, relative paths are the same in every build, as a compiler cache needs.
            return upstream.build_wheel(destination, {"build-dir": "build", **(config_settings or {})})
        finally:
            os.chdir(source.PROJECT)
