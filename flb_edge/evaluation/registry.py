"""The benchmarks by name. Each is imported only when it is used."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flb_edge.evaluation.benchmark import Benchmark, Sources

BENCHMARKS = {
    "chair": "Chair",
    "amber": "Amber",
    "pope": "Pope",
    "mme": "Mme",
    "quality": "Quality",
    "mmhal": "MmHal",
    "convbench": "ConvBench",
}


def open_benchmark(name: str, sources: "Sources") -> "Benchmark":
    benchmark: Benchmark = getattr(import_module(f"flb_edge.evaluation.scorers.{name}"), BENCHMARKS[name])(
        sources
    )
    return benchmark
