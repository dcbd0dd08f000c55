"""What every benchmark has in common: photos with questions, and scores that are ratios of counts."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from flb_edge.errors import UsageError
from flb_edge.evaluation.judge import Judge

Tally = Mapping[str, float]  # one photo's counts
Values = NDArray[np.float64]  # one number for each resample of the photos
Totals = Mapping[str, Values]


@dataclass(frozen=True)
class Item:
    id: str
    photo: Path
    questions: tuple[str, ...]
    is_dialogue: bool = False  # whether each question follows on from the answer before


@dataclass(frozen=True)
class Sources:
    """Where a benchmark's truth comes from."""

    labels: Sequence[Path]
    photos: Path | None = None
    synonyms: Path | None = None
    split: str = "adversarial"
    judge: Judge | None = None

    def required_judge(self) -> Judge:
        if self.judge is None:
            raise UsageError("this benchmark needs a judge: give --judge URL and --judge-model NAME")
        return self.judge


class Benchmark(ABC):
    items: list[Item]
    max_tokens: ClassVar[int]
    titles: Mapping[str, str]  # each metric's column heading
    recall: ClassVar[str | None] = None  # the metric that saying less would cost
    notes: tuple[str, ...] = ()  # what a reader of the scores must know

    @abstractmethod
    def tally(self, id: str, answers: Sequence[str]) -> Tally: ...

    @abstractmethod
    def metrics(self, totals: Totals) -> dict[str, Values]: ...

    @abstractmethod
    def read_answers(self, path: Path) -> dict[str, list[str]]:
        """Another system's answers, by item, from a file in the benchmark's own format."""


def ratio(part: Values, whole: Values, scale: float = 100) -> Values:
    """In percent by default. A share of nothing counts as 0."""
    return scale * part / np.maximum(whole, 1e-9)
