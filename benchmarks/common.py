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

import numpy as np
from huggingface_hub import snapshot_download

from flb_edge.engine.threads import usable_cores
from flb_edge.store.catalogue import DEFAULT_MODEL, catalogue

RESULTS = Path(__file__).parent / "results"
SCRATCH = Path("build/benchmarks")
PHOTOS = [Path(str(files("skimage") / "data" / name)) for name in ("rocket.jpg", "coffee.png", "chelsea.png")]


@dataclass(frozen=True)
class Process:
    seconds: float
    peak_mb: float
    stdout: str


def time_process(*arguments: object, program: object = sys.executable, engine: Path | None = None) -> Process:
    """From process start to exit. `engine` is an unpacked wheel, to use in place of the installed one."""
    environment = {
        **os.environ,
        "PYTHONDONTWRITEBYTECODE": "",
        **({"PYTHONPATH": str(engine)} if engine else {}),
    }
    started = time.perf_counter()
    command = list(map(str, (program, *arguments)))
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, env=environment
    ) as process:
        assert process.stdout is not None
        stdout = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {' '.join(command)}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Process(round(time.perf_counter() - started, 2), round(peak / 1e6), stdout)


def published_weights(name: str = DEFAULT_MODEL) -> Path:
    files = ["*.json", "model.safetensors"]
    return Path(snapshot_download(catalogue()[name].repository, allow_patterns=files))


def published_processor() -> Path:
    """SmolVLM2's own needs torchvision for its video half. For pictures it is the 256M's."""
    return Path(snapshot_download(catalogue()["smolvlm-256m"].repository, allow_patterns=["*.json"]))


def photos_in(folder: str, count: int) -> list[Path]:
    photos = sorted(Path(folder).resolve().glob("*.jpg"))[:count]
    if len(photos) < count:
        raise SystemExit(f"{folder} must hold {count} JPEG photos")
    return photos


def seconds_for(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def divergences(exact: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The KL divergence of each row of log-probabilities."""
    return np.asarray((np.exp(exact) * (exact - other)).sum(axis=-1, dtype=np.float64))


def publish(name: str, figures: Mapping[str, object]) -> None:
    instructions = " ".join(np.show_config("dicts")["SIMD Extensions"].get("found", []))
    machine = f"{platform.machine()}, {usable_cores()} cores, {instructions}"
    text = json.dumps({"machine": machine, **figures}, indent=1)
    (RESULTS / f"{name}.json").write_text(text + "\n", encoding="utf-8")
    print(text)
