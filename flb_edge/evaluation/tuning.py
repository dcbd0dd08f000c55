"""Searches the grounded method's settings, one group at a time."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product

from flb_edge.evaluation.arms import BASELINE, Arm
from flb_edge.options import Profile

Scores = Mapping[str, float]
Grid = Mapping[str, Sequence[float]]
_STAGES = (("confidence",), ("gamma", "lam"), ("beta",))
_WORTH_A_CHANGE = 0.05  # smaller gains are noise on any set that one would tune on


def cost(scores: Scores, baseline: Scores) -> float:
    """Hallucination as a share of the baseline's, plus a steep price for naming fewer true objects."""
    shares = {
        name: (scores[name] + 0.5) / (baseline[name] + 0.5) for name in ("chair_s", "chair_i", "recall")
    }
    shortfall = max(0.0, 1 - shares["recall"])
    return (shares["chair_s"] + shares["chair_i"]) / 2 + 10 * shortfall


def search(start: Profile, grid: Grid, measure: Callable[[list[Arm]], Mapping[str, Scores]]) -> Profile:
    """`measure` scores arms, by name. An arm names only what differs from `start`, so none is run twice."""
    best = Arm("grounded")
    for names in _STAGES:
        candidates = [best]
        for values in product(*(grid[name] for name in names)):
            changes = dict(best.changes) | dict(zip(names, values, strict=True))
            differing = sorted(
                (name, value) for name, value in changes.items() if value != getattr(start, name)
            )
            candidates.append(Arm("grounded", changes=tuple(differing)))
        scores = measure([Arm.named(BASELINE), *dict.fromkeys(candidates)])
        costs = {arm: cost(scores[arm.name], scores[BASELINE]) for arm in candidates}
        if min(costs.values()) < costs[best] - _WORTH_A_CHANGE:
            best = min(costs, key=costs.__getitem__)
    return best.profile(start)
