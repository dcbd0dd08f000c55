"""A 100-token caption from each program in turn: `python -m benchmarks peers [native|avx2]`."""

import json
import sys
from collections.abc import Callable
from functools import partial
from statistics import median

from benchmarks.common import PHOTOS, Process, publish, published_processor, published_weights, time_process
from benchmarks.engines import patched_engine, stock_engine
from benchmarks.peers.mtmd_cli import build_mtmd_cli
from flb_edge.decoding.text.lengths import PAPER_PROMPT
from flb_edge.engine.threads import usable_cores
from flb_edge.store.catalogue import DEFAULT_MODEL
from flb_edge.store.resolve import resolve_model

TOKENS, ROUNDS = 100, 3


def contestants(cpu: str) -> dict[str, Callable[[], Process]]:
    files, photo, threads = resolve_model(DEFAULT_MODEL), PHOTOS[0], usable_cores()
    task = photo, PAPER_PROMPT, TOKENS, threads
    ours = ("cli.py", "caption", photo, *f"--method flb --length long --max-tokens {TOKENS} --json".split())
    handler = ("-m", "benchmarks.peers.stock_handler")
    mtmd_cli = (
        *("-m", files.model, "--mmproj", files.projector, "--image", photo, "-p", PAPER_PROMPT),
        *f"-n {TOKENS} --ignore-eos --temp 0 -t {threads} -c 1024 -fa on --no-warmup --fit off".split(),
    )
    found: dict[str, Callable[[], Process]] = {}
    for name, engine in (("stock", stock_engine(cpu)), ("tuned", patched_engine(cpu))):
        python = partial(time_process, engine=engine)
        found[f"flb-edge, 1 tile, {name}"] = partial(python, *ours)
        found[f"flb-edge, 13 tiles, {name}"] = partial(python, *ours, "--detail=high")
        for settings in ("default", "best"):
            arguments = *handler, settings, files.model, files.projector, *task
            found[f"stock handler {settings}, 13 tiles, {name}"] = partial(python, *arguments)
        program = build_mtmd_cli(engine, stock_engine(cpu))
        found[f"llama-mtmd-cli, 13 tiles, {name}"] = partial(time_process, *mtmd_cli, program=program)
    if cpu == "native":  # PyTorch chooses its own instructions
        published = published_weights(), published_processor()
        for name, tiles in (("1 tile", "one"), ("13 tiles", "all")):
            script = "-m", "benchmarks.peers.in_transformers", tiles, *published, *task
            found[f"transformers, {name}"] = partial(time_process, *script)
    return found


def check_token_count(name: str, run: Process) -> None:
    if "mtmd" not in name:  # which is told to ignore the end
        printed = json.loads(run.stdout)
        if (printed["tokens"] if "flb-edge" in name else printed) != TOKENS:
            raise SystemExit(f"{name} ended early, so the times would not compare")


def main(cpu: str = "native") -> None:
    entries = contestants(cpu)
    runs: dict[str, list[Process]] = {name: [] for name in entries}
    for _ in range(ROUNDS):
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
    publish(f"peers-{cpu}", figures)


if __name__ == "__main__":
    main(*sys.argv[1:])
