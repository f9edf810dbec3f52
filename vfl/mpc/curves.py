"""The sigmoid and the exponential as tables of polynomials, one for each cell of a grid.

x is rounded to a neighbouring cell at random, and that cell's polynomial is evaluated at the rest, which lies
between -1 and 1. The tables are worked out in exact arithmetic, since shares that are scaled by two different
tables are lost, and maths libraries differ in their last bit.
"""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Context
from fractions import Fraction
from functools import cache

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from vfl.mpc.fixed import Words
from vfl.mpc.precision import Precision

# Where a piece meets its curve, in hundredths of a cell: those that leave a line no bias, and Chebyshev's.
_NODES = {1: (-41, 41), 4: (-95, -59, 0, 59, 95)}


def _exp(x: Fraction) -> Fraction:
    context = Context(prec=30)
    return Fraction(context.exp(context.divide(x.numerator, x.denominator)))


@dataclass(frozen=True)
class Curve:
    function: Callable[[Fraction], Fraction]
    density: float  # cells in one unit
    cells: range


def curve_of(name: str, precision: Precision) -> Curve:
    """The sigmoid's cells lie around zero, and the exponential's up to it."""
    count = precision.cells
    if name == "exp":
        return Curve(_exp, 2 * precision.density, range(1 - count, 1))
    return Curve(logistic, precision.density, range(-count // 2, count // 2))


def logistic(x: Fraction) -> Fraction:
    return 1 / (1 + _exp(-x))


@cache
def table(curve: Curve, degree: int, bits: int) -> Words:
    """A row of coefficients for each cell, at its number modulo their count. The constant comes first."""
    words = np.zeros((len(curve.cells), degree + 1), np.int64)
    for cell in curve.cells:
        words[cell] = [round(coefficient * 2**bits) for coefficient in _piece(curve, cell, degree)]
    return words.view(np.uint64)


def _piece(curve: Curve, cell: int, degree: int) -> list[Fraction]:
    def at(offset: Fraction | int) -> Fraction:
        return curve.function((cell + offset) / Fraction(curve.density))

    if not degree:  # the random rounding averages over two cells, and this takes that blur out again
        return [at(0) - (at(-1) - 2 * at(0) + at(1)) / 12]
    nodes, total = [Fraction(node, 100) for node in _NODES[degree]], np.zeros(degree + 1, object)
    for node in nodes:  # Lagrange's formula
        others = np.array([other for other in nodes if other != node], object)
        total += polyfromroots(others) * at(node) / np.prod(node - others)
    return list(total)
