"""Where the marks of three kinds of plot go. `templates/charts.html` draws them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar


@dataclass(frozen=True)
class Scale:
    """From values to places on the drawing."""

    low: float
    high: float
    start: float
    end: float

    def __call__(self, value: float) -> float:
        share = min(1.0, max(0.0, (value - self.low) / (self.high - self.low)))
        return round(self.start + (self.end - self.start) * share, 1)


@dataclass(frozen=True)
class Bar:
    name: str
    value: float
    text: str
    mark: float | None = None  # a floor or a baseline, drawn as a tick
    style: str = "plain"


@dataclass(frozen=True)
class Bars:
    kind: ClassVar[str] = "bars"

    title: str
    note: str
    rows: Sequence[Bar]
    low: float = 0.0
    high: float | None = None

    @property
    def x(self) -> Scale:
        top = self.high or max(max(row.value, row.mark or 0) for row in self.rows) or 1.0
        return Scale(self.low, top, 150, 390)


@dataclass(frozen=True)
class Point:
    name: str
    x: float
    y: float


@dataclass(frozen=True)
class Curve:
    """Joined points, with an upright line at x = `floor`."""

    kind: ClassVar[str] = "curve"

    title: str
    note: str
    points: Sequence[Point]
    axes: tuple[str, str]
    floor: float

    @property
    def across(self) -> list[float]:
        return _ticks([self.floor, *(point.x for point in self.points)])

    @property
    def up(self) -> list[float]:
        return _ticks([point.y for point in self.points])

    @property
    def x(self) -> Scale:
        return Scale(self.across[0], self.across[-1], 66, 430)

    @property
    def y(self) -> Scale:
        return Scale(self.up[0], self.up[-1], 250, 16)

    @property
    def labels(self) -> list[Point]:
        """Each point's name, at a place on the drawing that is clear of the others."""
        placed: list[Point] = []
        for point in self.points:
            x, y = self.x(point.x), self.y(point.y) + 16
            while any(abs(x - other.x) < 90 and abs(y - other.y) < 15 for other in placed):
                y += 15
            placed.append(Point(point.name, x, y))
        return placed


@dataclass(frozen=True)
class Lines:
    """Named lines of (x, y) points, over a dashed `guide`."""

    kind: ClassVar[str] = "lines"

    title: str
    note: str
    lines: Mapping[str, Sequence[tuple[float, float]]]
    axes: tuple[str, str]
    guide: Sequence[tuple[float, float]] = ()

    def _along(self, axis: int) -> list[float]:
        values = [point[axis] for line in (*self.lines.values(), self.guide) for point in line]
        return [tick for tick in _ticks(values) if tick >= 0 or min(values) < 0]

    @cached_property
    def across(self) -> list[float]:
        return self._along(0)

    @cached_property
    def up(self) -> list[float]:
        return self._along(1)

    @property
    def x(self) -> Scale:
        return Scale(self.across[0], self.across[-1], 66, 430)

    @property
    def y(self) -> Scale:
        return Scale(self.up[0], self.up[-1], 250, 30)


def short(name: str) -> str:
    """A name that fits beside a bar."""
    return name if len(name) <= 18 else f"{name[:17]}…"


def _ticks(values: Sequence[float]) -> list[float]:
    """Round numbers that reach a little below the values, and above them."""
    low, high = min(values), max(values)
    span = max(high - low, abs(high) / 50, 1e-6)
    unit = 10.0 ** math.floor(math.log10(span / 3))
    step = next(unit * factor for factor in (1, 2, 5, 10) if span / (unit * factor) <= 5)
    first, last = math.floor((low - span / 8) / step), math.ceil(high / step)
    return [round(step * index, 9) for index in range(first, last + 1)]
