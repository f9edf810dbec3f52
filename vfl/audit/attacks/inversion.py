"""Features from embeddings, given a few known rows.

A linear bottom's embeddings of one batch, over all epochs, are one linear map of its features. Width + 2
known rows fix that map. Rows known in all batches together serve against noise and deeper bottoms.
"""

import numpy as np

from vfl.audit.attack import Attack
from vfl.audit.attacks.direct import over_epochs
from vfl.audit.knowledge import Floats, Guess, Known, Rows
from vfl.audit.learners import FEWEST_ROWS, learn, linear, standardise
from vfl.audit.view import AttackerView

_RANK_CUT = 1e-6  # below this, float32 embeddings hold only their rounding


class Inversion(Attack):
    """Works out, from a few rows that it knows, how to turn messages back into features."""

    name, secret = "inversion", "features"

    def guess(self, view: AttackerView, known: Known) -> list[Guess]:
        if not (view.series or view.opaque) or len(known) < FEWEST_ROWS:
            return []
        guesses = [linear(view.x, known)]
        for series in view.series:
            epochs = max(1, min(len(series), max(128, 3 * known.columns) // series.shape[2]))
            spread = series[np.linspace(0, len(series) - 1, epochs).round().astype(int)]
            history = np.concatenate(list(spread), axis=1)
            late = over_epochs(series[len(series) // 2 :])
            pooled = learn(np.hstack([view.x, *late[1:]]), known)
            by_batch = pooled[0].copy()
            for rows in {step.rows.tobytes(): step.rows for step in view.steps if step.epoch == 0}.values():
                _invert(history[rows], known.within(np.sort(rows)), by_batch, np.sort(rows))
            guesses += [*pooled, linear(np.hstack([view.x, history]), known), by_batch]
        return guesses


def _invert(history: Floats, known: Known, guess: Guess, rows: Rows) -> None:
    """Corrects one batch's guesses. Where its known rows leave the map open, the pooled guess stands."""
    if len(known) < FEWEST_ROWS:
        return
    basis, sizes, _ = np.linalg.svd(standardise(history), full_matrices=False)
    basis = basis[:, sizes > _RANK_CUT * sizes[0]] * np.sqrt(len(rows))
    design = np.hstack([basis[:, : len(known) - 1], np.ones((len(rows), 1))])
    # The pooled guess is first brought into the embeddings' span, so that an exact map is found exactly.
    start = design @ np.linalg.lstsq(design, guess[rows])[0]
    correction = np.linalg.lstsq(design[known.rows], known.values - start[known.rows], rcond=1e-4)[0]
    guess[rows] = (start + design @ correction).clip(known.values.min() - 8, known.values.max() + 8)
