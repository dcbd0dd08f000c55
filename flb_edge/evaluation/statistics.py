"""Scores with bootstrap intervals. Photos are resampled, and two arms always get the same resamples."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from flb_edge.evaluation.benchmark import Benchmark, Tally, Values

RESAMPLES = 4000


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float  # with low, a 95% percentile interval

    @property
    def is_clear_of_zero(self) -> bool:
        return self.low > 0 or self.high < 0


def scores(benchmark: Benchmark, tallies: Sequence[Tally]) -> dict[str, float]:
    return {name: float(values[0]) for name, values in _resampled(benchmark, tallies, 0).items()}


def estimates(benchmark: Benchmark, tallies: Sequence[Tally]) -> dict[str, Estimate]:
    return {name: _estimate(values) for name, values in _resampled(benchmark, tallies, RESAMPLES).items()}


def differences(
    benchmark: Benchmark, tallies: Sequence[Tally], baseline: Sequence[Tally]
) -> dict[str, Estimate]:
    """The two lists hold the same photos in the same order."""
    ours, theirs = (_resampled(benchmark, each, RESAMPLES) for each in (tallies, baseline))
    return {name: _estimate(ours[name] - theirs[name]) for name in ours}


def _resampled(benchmark: Benchmark, tallies: Sequence[Tally], resamples: int) -> dict[str, Values]:
    """Each metric on the photos as they are, and then on each resample."""
    names = sorted({name for tally in tallies for name in tally})
    counts = np.array([[tally.get(name, 0) for name in names] for tally in tallies], dtype=np.float64)
    chance, photos = np.random.default_rng(0), len(tallies)
    sums = [
        counts.sum(axis=0),
        *(counts[chance.integers(photos, size=photos)].sum(axis=0) for _ in range(resamples)),
    ]
    totals = defaultdict(lambda: np.zeros(resamples + 1), zip(names, np.array(sums).T, strict=True))
    return benchmark.metrics(totals)


def _estimate(values: Values) -> Estimate:
    low, high = np.percentile(values[1:], [2.5, 97.5])
    return Estimate(float(values[0]), float(low), float(high))
