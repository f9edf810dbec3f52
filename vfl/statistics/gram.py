"""The joint matrix XᵀWX of all parties' columns, and its inverse, on shares.

1. Each party turns its columns into orthonormal ones, Q, at home. All that is badly conditioned within a
   party is thus dealt with in floating point.
2. The pair scales each row by the root of its weight, which the active party holds, and sums G = QᵀWQ.
3. It inverts G by the product (I + E)(I + E²)(I + E⁴)..., where E = I - G, as Newton and Schulz do.
4. For rows c that a party hands in, that party alone is opened each c·X·cᵀ: its variances.

Assumes:  what `Pair` does.
Reveals:  those variances, after the last two iterations; and what `correlations` is asked to open.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from parties.net import ACTIVE, PASSIVE, Array, Message
from vfl.mpc.arithmetic import Arithmetic
from vfl.mpc.fixed import FRACTION, Shared, join
from vfl.objectives.losses import Floats
from vfl.statistics.pair import Pair, blank

VARIANCES = Message("opened_variances", ACTIVE | PASSIVE, ACTIVE | PASSIVE, Array(np.uint64))
CORRELATIONS = Message("opened_correlations", ACTIVE | PASSIVE, ACTIVE | PASSIVE, Array(np.uint64))

MAX_COLUMNS = 256  # of all parties together

ITERATES = (
    "A variance is opened twice, from the last two steps of an inversion. The two agree unless columns of "
    "different parties all but repeat each other, and then tell a party how much each of its own takes part."
)

_BITS, _LENGTH_BITS = 15, 5  # a column of Q is 2⁵ long, so no entry is larger, however many rows there are
_ITERATIONS = 16  # each doubles X along a flat direction, so its entries stay under 2¹⁶
_SETTLED = 0.005  # the most that the last iteration may still change a variance
_FLAT = 1e-9  # a smaller variance of standardised columns is rounding
_CHUNK_VALUES = 1 << 19


def whitening(x: Floats) -> Floats:
    """The matrix that makes x's columns orthogonal, each with a mean square of 1. Flat directions give 0."""
    moments = x.T @ x / len(x)
    scales = np.sqrt(np.where(np.diag(moments) > _FLAT**2, np.diag(moments), np.inf))
    variances, axes = np.linalg.eigh(moments / scales / scales[:, None])
    return np.asarray(
        axes / np.sqrt(np.where(variances > _FLAT, variances, np.inf)) @ axes.T / scales[:, None]
    )


@dataclass(frozen=True)
class Gram:
    """One party's hold on G. `widths` has each party's number of columns, in the roster's order."""

    pair: Pair
    widths: Mapping[str, int]
    basis: Floats  # Q = x @ basis, for this party's own columns
    moments: Floats  # xᵀx / rows
    matrix: Shared

    @classmethod
    def of(cls, pair: Pair, x: Floats, widths: Mapping[str, int], weights: Floats | None = None) -> "Gram":
        """Any `weights` are from 0 to 1. All parties pass some or none; the active party's are read."""
        mpc, size, basis, moments = pair.mpc, sum(widths.values()), whitening(x), x.T @ x / len(x)
        total, step = blank((size, size), FRACTION).within(0), max(1, _CHUNK_VALUES // size)
        for rows in (slice(start, start + step) for start in range(0, len(x), step)):
            q = x[rows] @ basis * (2**_LENGTH_BITS / np.sqrt(len(x)))
            z = _weighted(pair, q, widths, None if weights is None else np.sqrt(weights[rows, None]))
            if mpc:
                part = mpc.matmul(z, z, flip_x=True, bits=FRACTION - 2 * _LENGTH_BITS)
                total += mpc.widen(Shared(part.words, FRACTION, 2, part.ring))[0]
        # A flat direction gets a one on the diagonal, which keeps G invertible and the party's rank secret.
        flat = np.eye(len(basis)) - basis.T @ moments @ basis
        total += _diagonal_blocks(pair, flat, widths, widths)
        return cls(pair, widths, basis, moments, total.within(2))

    def variances(self, contrasts: Floats, counts: Mapping[str, int]) -> Floats:
        """c (XᵀWX / rows)⁻¹ cᵀ for each of this party's rows c. `counts` has every party's number of those.

        It is infinite where columns repeat each other, or all but do.
        """
        pair, mpc, rows = self.pair, self.pair.mpc, contrasts @ self.basis
        lengths = np.linalg.norm(rows, axis=1)
        c = _diagonal_blocks(pair, rows / np.maximum(lengths, 1e-300)[:, None], counts, self.widths)
        found = blank((len(c.words), 2), FRACTION)
        if mpc:
            found = join([_quadratic_forms(mpc, c, x) for x in _inverse(mpc, self.matrix, len(counts))], 1)
        opened = {
            name: pair.reveal(VARIANCES, found[places], name)
            for name, places in _places(counts).items()
            if counts[name]
        }
        before, last = np.zeros((2, 0)) if (own := opened.get(pair.net.name)) is None else own.T
        missed = np.linalg.norm(rows @ self.basis.T @ self.moments - contrasts, axis=1)
        is_sound = (missed <= 1e-4 * np.linalg.norm(contrasts, axis=1)) & (
            abs(last - before) < _SETTLED * last
        )
        return np.where(is_sound, last * lengths**2, np.inf)

    def correlations(self, seen: Mapping[str, Sequence[str]]) -> Floats | None:
        """Opens to each party in `seen` the correlations among the columns of the parties listed for it.

        A passive party gets only those that one of its own columns is part of. The others are NaN.
        """
        pair, mpc, places = self.pair, self.pair.mpc, _places(self.widths)
        deviations = np.sqrt(np.maximum(np.diag(self.moments), 1e-300))[:, None]
        loadings = _diagonal_blocks(pair, self.moments @ self.basis / deviations, self.widths, self.widths)
        found = blank(loadings.shape, FRACTION)
        if mpc:
            found = mpc.matmul(mpc.matmul(loadings, self.matrix).within(2), loadings, flip_y=True).within(2)
        opened = {}
        for viewer, names in seen.items():
            chosen = np.concatenate([np.arange(places[name].start, places[name].stop) for name in names])
            is_own = (places[viewer].start <= chosen) & (chosen < places[viewer].stop)
            rows = is_own | (viewer == pair.net.roster.active)
            if (values := pair.reveal(CORRELATIONS, found[np.ix_(chosen[rows], chosen)], viewer)) is not None:
                opened[viewer] = matrix = np.where(np.eye(len(chosen)), 1.0, np.nan)
                matrix[:, rows], matrix[rows] = values.T, values
        return opened.get(pair.net.name)


def _weighted(pair: Pair, q: Floats, widths: Mapping[str, int], roots: Floats | None) -> Shared:
    """Shares of some rows of every party's Q, each times its root."""
    active, mpc, bound = pair.net.roster.active, pair.mpc, 2**_LENGTH_BITS + 1
    own = q * roots if roots is not None and pair.net.is_active else q
    first, *others = (pair.share(name, own, (len(q), width), _BITS, bound) for name, width in widths.items())
    if roots is not None and mpc:
        factors = pair.share(active, roots, roots.shape, 12, 1)
        others = mpc.widen(mpc.truncate(mpc.multiply(factors, join(others, 1)), _BITS))
    return join([first, *others], 1)


def _inverse(mpc: Arithmetic, matrix: Shared, parties: int) -> tuple[Shared, Shared]:
    """The last two iterates. No eigenvalue exceeds the number of parties, since none's own exceed 1."""
    size, shift = len(matrix.words), (parties - 1).bit_length()
    scaled = mpc.rescale(Shared(matrix.words, FRACTION + shift, matrix.bound))
    error = mpc.add(mpc.constant(np.eye(size), bound=1), -scaled).within(1.5)
    before = x = mpc.constant(np.eye(size) / 2**shift, bound=1)
    for done in range(_ITERATIONS):
        (both,) = mpc.widen(mpc.matmul(join([x, error], 0), error).within(2.0 ** (done + 1)))
        before, x, error = x, (x + both[:size]).within(2.0 ** (done + 2)), both[size:].within(1.5)
    return before, x


def _quadratic_forms(mpc: Arithmetic, c: Shared, x: Shared) -> Shared:
    """c·x·cᵀ for each row of c, which is one long."""
    products = mpc.multiply(c, mpc.matmul(c, x).within(x.bound))
    return mpc.rescale(products).sum(1)


def _diagonal_blocks(pair: Pair, own: Floats, rows: Mapping[str, int], columns: Mapping[str, int]) -> Shared:
    """Shares of the matrix that has each party's block, of entries up to 1, along its diagonal."""
    words = np.zeros((sum(rows.values()), sum(columns.values())), np.uint64)
    for (name, down), across in zip(_places(rows).items(), _places(columns).values(), strict=True):
        words[down, across] = pair.share(name, own, (rows[name], columns[name]), FRACTION, 1).words
    return Shared(words, FRACTION, 1.5)


def _places(counts: Mapping[str, int]) -> dict[str, slice]:
    ends = np.cumsum(list(counts.values())).tolist()
    return {name: slice(end - count, end) for (name, count), end in zip(counts.items(), ends, strict=True)}
