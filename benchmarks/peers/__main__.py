"""A 100-token caption from each program in turn, process start to exit: `python -m benchmarks peers`."""

import json
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import median

from benchmarks.common import (
    PHOTOS,
    Process,
    patched_engine,
    publish,
    published_weights,
    stock_engine,
    time_process,
)
from benchmarks.peers.limit import limit
from benchmarks.peers.mtmd_cli import build_mtmd_cli
from flb_edge.decoding.text.lengths import PAPER_PROMPT
from flb_edge.engine.threads import usable_cores
from flb_edge.store.catalogue import DEFAULT_MODEL
from flb_edge.store.resolve import resolve_model

TOKENS, ROUNDS = 100, 5


def contestants() -> dict[str, Callable[[], Process]]:
    files, photo, threads, patched = resolve_model(DEFAULT_MODEL), PHOTOS[0], usable_cores(), patched_engine()
    task, weights = (photo, PAPER_PROMPT, TOKENS, threads), published_weights()
    on_stock = partial(time_process, engine=stock_engine())
    mtmd_cli = partial(
        time_process,
        *("-m", files.model, "--mmproj", files.projector, "--image", photo, "-p", PAPER_PROMPT),
        *f"-n {TOKENS} --ignore-eos --temp 0 -t {threads} -c 1024 -fa on --no-warmup --fit off".split(),
        program=build_mtmd_cli(),
    )
    found: dict[str, Callable[[], Process]] = {}
    for name, method, detail in (
        ("1 tile", "flb", "low"),
        ("grounded", "grounded", "low"),
        ("13 tiles", "flb", "high"),
    ):
        options = (
            f"--method {method} --detail {detail} --length long --max-tokens {TOKENS} --device cpu --json"
        )
        ours = partial(on_stock, "cli.py", "caption", photo, *options.split())
        found |= {f"flb-edge, {name}": ours, f"flb-edge patched, {name}": partial(ours, engine=patched)}
    for settings in ("default", "best"):
        handler = ("-m", "benchmarks.peers.stock_handler", settings, files.model, files.projector, *task)
        found[f"stock handler {settings}, 13 tiles"] = partial(on_stock, *handler)
    found["llama-mtmd-cli, 2 tiles"] = partial(mtmd_cli, "--image-max-tokens", 64)
    found["llama-mtmd-cli, 13 tiles"] = mtmd_cli
    for name, tiles in (("1 tile", "one"), ("13 tiles", "all")):
        found[f"transformers, {name}"] = partial(
            time_process, "-m", "benchmarks.peers.in_transformers", tiles, weights, *task
        )
    return found


def check_token_count(name: str, run: Process) -> None:
    if "tile" in name and "mtmd" not in name:  # which is told to ignore the end
        printed = json.loads(run.stdout)
        if (printed["tokens"] if "flb-edge" in name else printed) != TOKENS:
            raise SystemExit(f"{name} ended early, so the times would not compare")


def main() -> None:
    entries = contestants() | {"flb-edge --help": partial(time_process, "cli.py", "--help")}
    runs: dict[str, list[Process]] = {name: [] for name in entries}
    limits = []
    for _ in range(ROUNDS):
        with ProcessPoolExecutor(1) as apart:  # a child's peak memory starts at its parent's
            limits.append(apart.submit(limit, TOKENS, usable_cores()).result())
        for name, run in entries.items():
            runs[name].append(run())
            check_token_count(name, runs[name][-1])
    figures = {
        name: {
            "median_s": median(run.seconds for run in each),
            "seconds": " ".join(str(run.seconds) for run in each),
            "peak_mb": max(run.peak_mb for run in each),
        }
        for name, each in runs.items()
    }
    publish("peers", {"limit": min(limits, key=lambda each: each["seconds"]), **figures})


if __name__ == "__main__":
    main()
