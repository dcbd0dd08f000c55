"""The command that builds the best engine for this machine."""

import runpy
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the folder inside the package; a checkout has it alongside.
PATCHES = _PACKAGE / "patches" if (_PACKAGE / "patches").is_dir() else _PACKAGE.parent / "patches"
_UNDETECTED = ("vulkan", "hip", "sycl")  # back ends that a build has only when asked


@dataclass(frozen=True)
class Advice:
    backend: str
    command: str
    notes: list[str]


def advise(installed_backends: Sequence[str]) -> Advice:
    machine = runpy.run_path(str(PATCHES / "builder/machine.py"))  # what the build itself goes by
    plan = machine["plan"]()
    notes = [machine["missing_compiler"](), plan.note]
    if chosen := [name for name in installed_backends if name in _UNDETECTED]:
        return Advice(chosen[0], _command(" ".join(f"-DGGML_{name.upper()}=ON" for name in chosen)), notes)
    if plan.backend not in (*installed_backends, "cpu"):
        notes.append(f"this build cannot use the GPU; the command above adds {plan.backend}")
    return Advice(plan.backend, _command(), notes)


def _command(flags: str = "") -> str:
    """pip builds a folder afresh each time, so it reuses no wheel made for another back end or CPU."""
    if sys.platform == "win32":
        python, patches = (str(path).replace("'", "''") for path in (sys.executable, PATCHES))
        return f"$env:CMAKE_ARGS='{flags}'; " * bool(flags) + f"& '{python}' -m pip install '{patches}'"
    install = shlex.join([sys.executable, "-m", "pip", "install", str(PATCHES)])
    return f"CMAKE_ARGS={shlex.quote(flags)} " * bool(flags) + install
