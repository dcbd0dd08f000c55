"""Lays out a chart's points and ticks for the report's SVG."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle

Point = tuple[float, float]
_COLOURS = "#1d2329 #0072b2 #e69f00 #009e73 #d55e00 #cc79a7 #56b4e9 #7a4fbf #8c6d31 #b5b800 #e7298a #8a949e"


@dataclass(frozen=True)
class Series:
    name: str
    colour: str
    points: list[Point]


@dataclass(frozen=True)
class Chart:
    x_title: str
    y_title: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    series: list[Series]


class _Axis:
    def __init__(self, values: Iterable[float], start: float, end: float) -> None:
        ordered = sorted(values) or [0.0]
        rough = (ordered[-1] - ordered[0] or 1) / 6
        magnitude = math.pow(10, math.floor(math.log10(rough)))
        step = next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude >= rough)
        first = math.floor(ordered[0] / step)
        last = max(first + 1, math.ceil(ordered[-1] / step))
        self._low, self._start, self._scale = first * step, start, (end - start) / ((last - first) * step)
        self.ticks = [(self.place(n * step), f"{n * step:g}") for n in range(first, last + 1)]

    def place(self, value: float) -> float:
        return round(self._start + (value - self._low) * self._scale, 1)


def lay_out(x_title: str, y_title: str, data: Mapping[str, Sequence[Point]]) -> Chart:
    across = _Axis((x for points in data.values() for x, _ in points), 50, 430)
    up = _Axis((y for points in data.values() for _, y in points), 295, 15)
    series = [
        Series(name, colour, [(across.place(x), up.place(y)) for x, y in points])
        for (name, points), colour in zip(data.items(), cycle(_COLOURS.split()))
    ]
    return Chart(x_title, y_title, across.ticks, up.ticks, series)
