"""A 100-token caption, start to exit: flb-edge and the stock handler, in turns, on the same weights."""

import json
from statistics import median

from benchmarks.common import PHOTOS, publish, time_process
from flb_edge.decoding.lengths import PAPER_PROMPT
from flb_edge.engine.threads import usable_cores
from flb_edge.options import DEFAULT_MODEL
from flb_edge.store.resolve import resolve_model

TOKENS, ROUNDS = 100, 3


def main() -> None:
    files, photo = resolve_model(DEFAULT_MODEL), PHOTOS[0]
    options = ("--method", "flb", "--length", "long", "--max-tokens", TOKENS, "--device", "cpu", "--json")
    stock_options = (files.model, files.projector, photo, PAPER_PROMPT, TOKENS, usable_cores())
    ours, stock = [], []
    for _ in range(ROUNDS):
        ours.append(time_process("cli.py", "caption", photo, *options))
        stock.append(time_process("-m", "benchmarks.stock_caption", *stock_options))
        if (json.loads(ours[-1].stdout)["tokens"], int(stock[-1].stdout)) != (TOKENS, TOKENS):
            raise SystemExit("a caption ended early, so the times would not compare")
    figures: dict[str, object] = {
        name: {"seconds": [run.seconds for run in runs], "peak_mb": max(run.peak_mb for run in runs)}
        for name, runs in (("flb-edge", ours), ("stock", stock))
    }
    speed_up = median(run.seconds for run in stock) / median(run.seconds for run in ours)
    publish("one_caption", figures | {"speed_up": round(speed_up, 1)})


if __name__ == "__main__":
    main()
