"""What the benchmarks share."""

import json
import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from flb_edge.engine.threads import usable_cores

RESULTS = Path(__file__).parent / "results"
PHOTOS = [Path(str(files("skimage") / "data" / name)) for name in ("rocket.jpg", "coffee.png", "chelsea.png")]


@dataclass(frozen=True)
class Process:
    seconds: float
    peak_mb: float
    stdout: str


def time_process(*arguments: object) -> Process:
    """Run Python with `arguments`, from process start to exit."""
    started = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        assert process.stdout is not None
        stdout = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {' '.join(command)}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Process(round(time.perf_counter() - started, 2), round(peak / 1e6), stdout)


def photos_in(folder: str, count: int) -> list[Path]:
    photos = sorted(Path(folder).resolve().glob("*.jpg"))[:count]
    if len(photos) < count:
        raise SystemExit(f"{folder} must hold {count} JPEG photos")
    return photos


def seconds_for(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def publish(name: str, figures: Mapping[str, object]) -> None:
    text = json.dumps({"machine": f"{platform.machine()}, {usable_cores()} cores", **figures}, indent=1)
    (RESULTS / f"{name}.json").write_text(text + "\n", encoding="utf-8")
    print(text)
