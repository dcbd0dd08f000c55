"""CHAIR across runs that differ in more than their arm."""

from collections.abc import Mapping
from pathlib import Path

from benchmarks.common import RESULTS, time_process
from flb_edge.evaluation import table
from flb_edge.evaluation.benchmark import Benchmark, Sources
from flb_edge.evaluation.registry import open_benchmark
from flb_edge.evaluation.runs import Run


def open_chair(labels: str, synonyms: str) -> Benchmark:
    return open_benchmark("chair", Sources([Path(labels)], synonyms=Path(synonyms)))


def generate(run: str, labels: str, *options: object, engine: Path | None) -> Mapping[str, table.Answers]:
    """The answers of each arm. Those that the run's folder already holds are kept."""
    time_process("cli.py", "eval", "chair", labels, "--out", RESULTS / run, *options, engine=engine)
    return table.by_arm(Run(RESULTS / run).results())


def compare(chair: Benchmark, arms: Mapping[str, table.Answers]) -> dict[str, dict[str, str]]:
    """Against the first arm, on the photos that all of them have."""
    common = set.intersection(*map(set, arms.values()))
    arms = {name: {id: answers[id] for id in common} for name, answers in arms.items()}
    titles, *rows = table.cells(chair, table.build_table(chair, arms, next(iter(arms))))
    return {row[0]: dict(zip(titles[1:], row[1:], strict=True)) for row in rows}
