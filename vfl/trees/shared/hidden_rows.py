"""The rows of trees under reveal = "count": see `vfl.runtime.hidden_rows`.

A party's table goes into the join as each row's sides at its candidate splits.
"""

from dataclasses import replace

import numpy as np

from vfl.mpc import metrics
from vfl.mpc.arithmetic import Arithmetic, Inputs
from vfl.mpc.fixed import Bits, Shared, bits_for, join
from vfl.mpc.integers import known, plus, where
from vfl.objectives.metrics import Metrics
from vfl.runtime import hidden_rows
from vfl.runtime.session import TrainingSession
from vfl.trees.objective import LabelledRows
from vfl.trees.shared.forest import SharedForest, joined_inputs
from vfl.trees.shared.gradients import Targets
from vfl.trees.shared.shapes import VALUE_BITS, Shapes

_CELLS = 1 << 21  # that become sums at once


class JoinedRows:
    """Making one runs the join. `sides` and `labels` are of this party's own rows, all of them together."""

    def __init__(
        self,
        session: TrainingSession,
        mpc: Arithmetic,
        shapes: Shapes,
        sides: Bits,
        labels: LabelledRows | None,
    ) -> None:
        self._session, self._mpc, self._shapes, self._labels = session, mpc, shapes, labels
        net, classes, self._own = session.net, shapes.outline.classes, Targets.of(shapes, labels)
        forms: dict[str, list[tuple[int, type[np.generic]]]] = {
            name: [(-(-width // 8), np.uint8)]
            for name, width in zip(net.roster.holders, shapes.widths, strict=True)
        }
        forms[net.roster.active] += [
            (1 + shapes.outputs, np.uint32),
            (metrics.answer_columns(classes), np.uint32),
        ]
        self._weights = labels.row_weights if labels else None

        def tables() -> hidden_rows.Tables:
            found: hidden_rows.Tables = [np.packbits(sides.T, axis=1)]
            own = self._own
            if labels is not None and self._weights is not None:
                y = labels.y if classes else (labels.y - own.offset) / own.scale
                found += [
                    np.c_[own.weights, own.weighted].astype(np.uint32),
                    metrics.answers(y, self._weights, classes),
                ]
            return found

        joined = hidden_rows.join(session, mpc, forms, tables)
        _, self._targets, self._answers = joined[net.roster.active]
        each = zip(joined.values(), shapes.widths, strict=True)
        self._sides = np.hstack([np.unpackbits(packed, axis=1, count=width) for (packed, *_), width in each])

    def targets(self) -> Targets:
        narrow = Shared(self._targets[: self._shapes.rows].astype(np.uint64), 0, (1 << 30) - 1, 32)
        weights, weighted = np.hsplit(self._mpc.widen(narrow)[0].words.view(np.int64), [1])
        return replace(self._own, weights=weights, weighted=weighted, is_shared=True)

    def inputs(self, uses: int) -> Inputs:
        """The training rows' sides, as shares that add up in the ring of their totals."""
        mpc, bound, sides = self._mpc, self._shapes.total_bound, self._sides[: self._shapes.rows]
        shares = np.empty(sides.shape, np.uint32 if bits_for(bound, 0) <= 32 else np.uint64)
        step = max(1, _CELLS // sides.shape[1])
        for rows in (slice(start, start + step) for start in range(0, len(sides), step)):
            shares[rows] = where(mpc, sides[rows], known(mpc, 1, bound)).words
        return joined_inputs(mpc, shares, uses)

    def validate(self, forest: SharedForest) -> Metrics:
        """`forest` has its splits shared still."""
        mpc, by = self._mpc, VALUE_BITS - metrics.OUTPUT_BITS

        def outputs(held_out: slice) -> Shared:
            (sums,) = mpc.widen(join(list(forest.joined_sums(mpc, self._sides[held_out])), 0))
            margins = plus(mpc, Shared(sums.words, 0), self._own.start)
            return replace(mpc.truncate(replace(margins, bits=by), 0), bound=self._shapes.margin_bound)

        unit = self._labels.target.scale * self._own.scale if self._labels else 1.0
        classes = self._shapes.outline.classes
        return hidden_rows.validate(self._session, mpc, outputs, self._answers, classes, self._weights, unit)
