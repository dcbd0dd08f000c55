"""What each detail level buys: `python -m benchmarks detail LABELS SYNONYMS PHOTOS`. PHOTOS is how many."""

import sys

from benchmarks.chair import compare, generate, open_chair
from benchmarks.common import publish
from benchmarks.engines import patched_engine
from flb_edge.evaluation.table import Answers

RUNS = {"low": "long", "medium": "detail-medium", "high": "detail-high"}


def main(labels: str, synonyms: str, photos: str) -> None:
    arms, engine = dict[str, Answers](), patched_engine()
    for detail, run in RUNS.items():
        options = ("--arms", "grounded,plain", "--length", "long", "--detail", detail, "--limit", photos)
        answers = generate(run, labels, *options, engine=engine)
        arms |= {f"{method} {detail}": answers[f"{method}-greedy"] for method in ("grounded", "plain")}
    publish("detail", compare(open_chair(labels, synonyms), arms))


if __name__ == "__main__":
    main(*sys.argv[1:])
