"""What is learned of one column, as plain data, and how it turns values into bounded features."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parties.data.names import quoted
from parties.data.parse.columns import Column, category_key
from parties.data.prepare.rarity import TOO_MANY, Counts, Rarity
from parties.data.vectors import Floats, Rows

BOUND = 8.0  # no feature is larger in size

_LARGEST = 1e300  # so that differences stay finite
_MAX_SKEW = 2.0
_PIECE = 16_000


@dataclass(frozen=True)
class Number:
    """(t - mean) / scale, where t is (x - centre) / spread, or its asinh if `compress`.

    A missing value counts as `centre`, and an infinity as `low` or `high`.
    """

    name: str
    kind: str = "number"  # or boolean, or date
    centre: float = 0.0
    spread: float = 1.0
    compress: bool = False
    mean: float = 0.0
    scale: float = 1.0
    low: float = -_LARGEST
    high: float = _LARGEST
    flag_missing: bool = False  # adds a feature that is 1 where it is missing

    @property
    def feature_names(self) -> list[str]:
        return [self.name, f"{self.name} is missing"] if self.flag_missing else [self.name]

    @property
    def treatment(self) -> str:
        ends = [day(end) if self.kind == "date" else f"{end:,.10g}" for end in (self.low, self.high)]
        steps = [] if self.kind == "boolean" else [" to ".join(ends)]
        steps += ["tails compressed"] * self.compress + ["standardised"]
        return ", ".join(steps + ["missing values flagged"] * self.flag_missing)

    @property
    def average(self) -> Floats:
        """The features of a row with the training rows' mean."""
        return np.zeros(1 + self.flag_missing)

    def raw(self, column: Column, rows: Rows) -> Floats:
        values: Floats = column.values[rows]
        if (infinite := np.isinf(values)).any():
            values[infinite] = np.where(values[infinite] > 0, self.high, self.low)
        return values

    def surprise(self, column: Column, rows: Rows) -> float:
        """The share of rows with a value, or none, that training did not prepare for."""
        values = column.values[rows]
        reach = self.high - self.low
        wild = (values < self.low - reach) | (values > self.high + reach)
        return float(np.mean(wild | (np.isnan(values) & (not self.flag_missing))))

    def encode(self, column: Column, rows: Rows, out: NDArray[np.float32]) -> None:
        """Fills `out`, which has a row for each feature."""
        values = self.raw(column, rows)
        missing = np.isnan(values)
        with np.errstate(over="ignore"):
            t = (values - self.centre) / self.spread
            t[missing] = 0
            out[0] = np.clip(
                ((np.arcsinh(t) if self.compress else t) - self.mean) / self.scale, -BOUND, BOUND
            )
        if self.flag_missing:
            out[1] = missing


@dataclass(frozen=True)
class Category:
    """One feature for each level; a missing value is the level None. Two levels need one feature.

    The last `coded` levels share `code_size` features instead, each by signs that its name fixes.
    Other values go to a last level if `pooled`. If not, they are encoded as the average row, `shares`:
    a row of zeros would stand out as much as a feature of its own.
    """

    name: str
    levels: tuple[str | None, ...]
    shares: tuple[float, ...]
    pooled: bool = False
    kind: str = "category"
    coded: int = 0
    code_size: int = 0
    rare: float = 0.0  # the share of the training rows whose value is not among the levels

    @property
    def feature_names(self) -> list[str]:
        own = self.levels[: len(self.levels) - self.coded]
        names = [f"{self.name} is missing" if level is None else f"{self.name}={level}" for level in own]
        names += [f"{self.name} is rare"] * self.pooled
        return names[len(self.shares) == 2 :] + [f"{self.name} code {k + 1}" for k in range(self.code_size)]

    @property
    def treatment(self) -> str:
        named = [quoted(level) for level in self.levels if level is not None]
        steps = (
            named[:3] + [f"{len(named) - 3:,} more"] * (len(named) > 3) + ["missing"] * (None in self.levels)
        )
        steps += [f"{self.coded:,} of them coded in {self.code_size} features"] * bool(self.coded)
        if self.pooled or self.rare:
            fate = "pooled" if self.pooled else "taken as the average"
            steps.append(f"rare ones {fate}" + f" ({100 * self.rare:.2g}% of the rows)" * bool(self.rare))
        return ", ".join(steps)

    @cached_property
    def _keys(self) -> list[str | None]:
        return [None if level is None else category_key(level) for level in self.levels]

    @cached_property
    def features(self) -> NDArray[np.float32]:
        """A column for each code, and a last one for the average."""
        first, last = len(self.levels) - self.coded, len(self.levels)
        own = np.r_[:first, last : len(self.shares)]
        matrix = np.zeros((len(own) + self.code_size, len(self.shares)))
        matrix[np.arange(len(own)), own] = 1
        for code in range(first, last):
            octets = hashlib.shake_128(str(self._keys[code]).encode()).digest(self.code_size)
            matrix[len(own) :, code] = np.where(np.frombuffer(octets, np.uint8) & 1, 1, -1)
        average = (matrix * self.shares).sum(axis=1)
        return np.column_stack([matrix, average])[len(self.shares) == 2 :].astype(np.float32)

    @property
    def average(self) -> Floats:
        return self.features[:, -1].astype(np.float64)

    def codes(self, column: Column, rows: Rows) -> Rows:
        """Positions in `levels`; one past them for other values."""
        lookup = np.full(len(column.levels) + 1, len(self.levels), np.int16)
        for code, key in enumerate(self._keys):
            if (own := -1 if key is None else column.codes.get(key)) is not None:
                lookup[own] = code
        result: Rows = lookup[column.values[rows]]
        return result

    def raw(self, column: Column, rows: Rows) -> Floats:
        codes = self.codes(column, rows)
        return np.where((codes == len(self.shares)) | (column.values[rows] < 0), np.nan, codes)

    def surprise(self, column: Column, rows: Rows) -> float:
        return float(np.mean(self.codes(column, rows) == len(self.levels))) - self.pooled * self.shares[-1]

    def encode(self, column: Column, rows: Rows, out: NDArray[np.float32]) -> None:
        np.take(self.features, self.codes(column, rows), axis=1, out=out, mode="clip")


def day(days: float) -> str:
    return str(np.datetime64(int(np.clip(np.floor(days), -1e9, 1e9)), "D"))


def fit_number(column: Column, rows: Rows, rarity: Rarity, *, keep_shape: bool = False) -> Number | str:
    """An encoder for these rows, or why there is none. With `keep_shape`, always one, of one feature."""
    values = column.values[rows]
    values.sort()  # sums of sorted values do not depend on the order of rows
    values = values[: np.searchsorted(values, np.nan)]
    flag = not keep_shape and min(len(values), len(rows) - len(values)) >= rarity.fewest(len(rows))
    finite = values[np.searchsorted(values, -np.inf, side="right") : np.searchsorted(values, np.inf)]
    if not len(finite):
        return _constant(column, 0.0) if keep_shape else "it is empty"
    low, high = max(float(finite[0]), -_LARGEST), min(float(finite[-1]), _LARGEST)
    np.clip(values, low, high, out=values)
    centre = float(values[len(values) // 2])
    first, last = np.searchsorted(values, centre), np.searchsorted(values, centre, side="right")
    differing = len(values) - (last - first)
    if not differing or (differing < rarity.least(len(rows)) and not column.forced):
        if flag or keep_shape:
            return _constant(column, centre, flag)
        return rarity.too_rare(len(rows)) if differing else "it is constant"
    spread = max(centre - low, high - centre)
    values -= centre
    values /= spread
    mean, scale, skew = _moments(values)
    heavy = abs(skew) > _MAX_SKEW or max(mean - values[0], values[-1] - mean) > BOUND * scale
    if rarity.keeps_units:
        heavy, scale = False, max(scale, float(max(mean - values[0], values[-1] - mean)) / BOUND)
    if compress := bool(heavy and column.kind != "boolean"):
        distances = np.concatenate([-values[:first], values[last:]])
        distances.partition(differing // 2)
        usual = max(float(distances[differing // 2]), 1 / _LARGEST)
        spread *= usual
        values /= usual
        mean, scale, _ = _moments(np.arcsinh(values, out=values))
    return Number(column.name, column.kind, centre, spread, compress, mean, scale, low, high, flag)


def _moments(values: Floats) -> tuple[float, float, float]:
    """The mean, standard deviation and skewness, summed in pieces that fit the cache."""
    mean, second, third = float(values.mean()), 0.0, 0.0
    for start in range(0, len(values), _PIECE):
        deviations = values[start : start + _PIECE] - mean
        squares = deviations * deviations
        second += float(squares.sum()) / len(values)
        third += float((squares * deviations).sum()) / len(values)
    return mean, second**0.5, third / second**1.5


def _constant(column: Column, value: float, flag: bool = False) -> Number:
    """Encodes every value as 0: a weight that was never trained must not act on a new value."""
    return Number(column.name, column.kind, value, _LARGEST, False, 0.0, _LARGEST, value, value, flag)


def count_levels(column: Column, rows: Rows) -> Counts:
    """The rows of each level, and last those with none."""
    return np.roll(np.bincount(column.values[rows] + 1, minlength=len(column.levels) + 1), -1)


def fit_category(column: Column, counts: Counts, rarity: Rarity, room: int = 0) -> Category | str:
    """An encoder for these counts, or why there is none. See `Rarity.choose` for `room`."""
    own, coded, code_size = rarity.choose(counts, room)
    kept, rows = np.concatenate([own, coded]), int(counts.sum())
    rest = rows - int(counts[kept].sum())
    pooled = bool(rest >= rarity.fewest(rows))
    sizes = np.append(counts[kept], [rest] * pooled)
    if len(sizes) < 2:
        if counts.max() == rows:
            return "it is empty" if counts[-1] else "it is constant"
        return TOO_MANY if pooled else rarity.too_rare(rows)
    names, shares = (*column.levels, None), tuple((sizes / sizes.sum()).tolist())
    levels = tuple(names[code] for code in kept)
    return Category(column.name, levels, shares, pooled, "category", len(coded), code_size, rest / rows)


@dataclass(frozen=True)
class Block:
    """Features that keep their shape, such as images: x / scale, with 0 where missing."""

    shape: tuple[int, ...]
    scale: float = 1.0

    def encode(self, array: NDArray[Any], rows: Rows) -> NDArray[np.float32]:
        values = array[rows] / np.asarray(self.scale, np.float32 if array.itemsize <= 4 else np.float64)
        if array.dtype.kind == "f":
            values[np.isnan(values)] = 0
        return np.asarray(np.clip(values, -BOUND, BOUND, out=values), np.float32)


def fit_block(array: NDArray[Any], rows: Rows) -> Block:
    """Bytes go to [0, 1]. Values within the bound stay as they are, and others go to [-1, 1]."""
    if array.dtype == np.uint8:
        return Block(array.shape[1:], 255.0)
    size = 0.0
    for start in range(0, len(rows), 1024):
        values = np.abs(array[rows[start : start + 1024]].astype(np.float64))
        size = max(size, float(values.max(where=np.isfinite(values), initial=0)))
    return Block(array.shape[1:], size if size > BOUND else 1.0)
