"""Encoders for the silos' rows together, by the rules of `parties.data.prepare.encoders`, from totals alone.

Assumes:  parties follow the protocol.
Reveals:  to the server, the categories that are common at each silo; to all, their union and pooled counts,
          and pooled counts, means and moments of each number, also of a column that is then left out.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np

from parties.data import BOUND, Category, Number, Rarity
from parties.data.parse.columns import Column, category_key
from parties.data.prepare.encoders import fit_number
from parties.data.prepare.rarity import TOO_MANY
from parties.data.vectors import Floats, Rows
from parties.net import ACTIVE, PASSIVE, Json, Message
from vfl.horizontal.silos.pool import Pool, gather

Names = dict[str, list[str]]  # of each column's categories

OWN_CATEGORIES = Message("own_categories", PASSIVE, ACTIVE, Json(Names, limit=1 << 27))
CATEGORIES = Message("categories", ACTIVE, PASSIVE, Json(Names, limit=1 << 27))

_LARGEST = 1e300  # so that differences stay finite
_FARTHEST = 1e90  # in spreads from the centre, so that cubes do
_MAX_SKEW = 2.0


def agree_categories(
    pool: Pool, columns: list[Column], rows: Rows, total: int, rarity: Rarity
) -> dict[str, Category | str]:
    """An encoder for each column, or why there is none.

    A category that is common in all rows is common at some silo, so no silo need name its rare ones.
    """
    own = {c.name: np.bincount(c.values[rows] + 1, minlength=len(c.levels) + 1) for c in columns}
    common = {
        c.name: [c.levels[i] for i in np.flatnonzero(own[c.name][1:] >= rarity.fewest(len(rows)))]
        for c in columns
    }
    names = gather(pool.net, OWN_CATEGORIES, CATEGORIES, common, _union)
    if names.keys() != own.keys():
        raise next(iter(pool.net.channels.values())).broke_protocol("its categories are of other columns")
    counts = []
    for column in columns:
        codes = [column.codes.get(category_key(level)) for level in names[column.name]]
        counts += [0 if code is None else own[column.name][code + 1] for code in codes] + [
            own[column.name][0]
        ]
    totals = iter(pool.count(counts).tolist())
    return {
        name: _category(name, {level: next(totals) for level in [*names[name], None]}, total, rarity)
        for name in own
    }


def _union(everyone: Sequence[Names]) -> Names:
    def merged(levels: Iterable[str]) -> list[str]:
        spellings = {category_key(level): level for level in sorted(levels, reverse=True)}
        return [spellings[key] for key in sorted(spellings)]

    columns = dict.fromkeys(chain(*everyone))
    return {name: merged(level for one in everyone for level in one.get(name, [])) for name in columns}


def _category(name: str, counts: dict[str | None, int], total: int, rarity: Rarity) -> Category | str:
    kept = {level: count for level, count in counts.items() if count >= rarity.fewest(total)}
    rest = total - sum(kept.values())
    sizes = [*kept.values(), *[rest] * (pooled := rest >= rarity.fewest(total))]
    if len(sizes) < 2:
        return "it is constant" if total in kept.values() else TOO_MANY if pooled else rarity.too_rare(total)
    return Category(name, tuple(kept), tuple(size / sum(sizes) for size in sizes), pooled, rare=rest / total)


def agree_numbers(
    pool: Pool, columns: list[Column], rows: Rows, total: int, rarity: Rarity, *, keep_shape: bool
) -> dict[str, Number | str]:
    """An encoder for each column, or why there is none. With `keep_shape`, always one, of one feature.

    No total gives a median, so the centre is the mean of the silos' medians, and the spread that of their
    median distances from it.
    """

    def finite(column: Column) -> Floats:  # read anew in each pass, to hold one copy of one column
        values: Floats = column.values[rows]
        return values[np.isfinite(values)].clip(-_LARGEST, _LARGEST)

    def standard(i: int) -> Floats:
        with np.errstate(over="ignore"):
            return np.asarray(np.clip((finite(columns[i]) - centre[i]) / spread[i], -_FARTHEST, _FARTHEST))

    each = range(len(columns))
    sizes, medians = np.reshape([_size_and_median(finite(column)) for column in columns], (-1, 2)).T
    centre = pool.mean(medians, sizes)
    distances = (np.abs(finite(columns[i]) - centre[i]) for i in each)
    apart, usual = np.reshape([_size_and_median(d[d > 0]) for d in distances], (-1, 2)).T
    spread = np.maximum(pool.mean(usual, apart), 1 / _LARGEST)
    moments = pool.mean(np.reshape([_moments(standard(i)) for i in each], (-1, 5)), sizes[:, None])
    plain, skew, compressed = _shapes(moments)
    outliers = [np.sum(np.abs(standard(i) - plain[i, 0]) > BOUND * plain[i, 1]) for i in each]
    own_missing = [np.isnan(column.values[rows]).sum() for column in columns]
    present, missing, differing, outlying = pool.count([sizes, own_missing, apart, outliers])

    fitted: dict[str, Number | str] = {}
    for i, column in enumerate(columns):
        flag = bool(not keep_shape and min(missing[i], total - missing[i]) >= rarity.fewest(total))
        heavy = bool(column.kind != "boolean" and (abs(skew[i]) > _MAX_SKEW or outlying[i]))
        mean, scale = (compressed if heavy else plain)[i].tolist()
        if scale and differing[i] >= rarity.least(total):
            number = Number(column.name, column.kind, float(centre[i]), float(spread[i]), heavy, mean, scale)
            fitted[column.name] = _with_range(dataclasses.replace(number, flag_missing=flag))
        elif flag or keep_shape:
            fitted[column.name] = _constant(column, float(centre[i]), flag)
        elif differing[i]:
            fitted[column.name] = rarity.too_rare(total)
        else:
            fitted[column.name] = "it is constant" if present[i] else "it is empty"
    return fitted


def _size_and_median(values: Floats) -> tuple[int, float]:
    middle = len(values) // 2
    return len(values), float(np.partition(values, middle)[middle]) if len(values) else 0.0


def _moments(t: Floats) -> list[float]:
    square, compressed = t * t, np.arcsinh(t)
    return [float(v.sum()) / max(len(t), 1) for v in (t, square, square * t, compressed, compressed**2)]


def _shapes(moments: Floats) -> tuple[Floats, Floats, Floats]:
    """Each column's mean and deviation, its skewness, and the mean and deviation of its asinh."""
    first, second, third, asinh_first, asinh_second = moments.T
    deviation = np.sqrt(np.maximum(second - first**2, 0))
    skew = (third - 3 * first * second + 2 * first**3) / np.maximum(deviation**3, 1 / _LARGEST)
    asinh_deviation = np.sqrt(np.maximum(asinh_second - asinh_first**2, 0))
    return np.stack([first, deviation], 1), skew, np.stack([asinh_first, asinh_deviation], 1)


def _with_range(number: Number) -> Number:
    """The least and largest values would each give a row away, so four deviations stand in for them."""
    t = number.mean + number.scale * np.array([-4.0, 4.0])
    with np.errstate(over="ignore"):
        ends = number.centre + number.spread * (np.sinh(t) if number.compress else t)
    low, high = np.clip(ends, -_LARGEST, _LARGEST).tolist()
    return dataclasses.replace(number, low=low, high=high)


def _constant(column: Column, value: float, flag: bool) -> Number:
    number = fit_number(
        Column(column.name, column.kind, np.array([value])), np.array([0]), Rarity(), keep_shape=True
    )
    assert isinstance(number, Number)
    return dataclasses.replace(number, flag_missing=flag)
