"""The metrics of a model on all silos' validation rows together.

Assumes:  parties follow the protocol.
Reveals:  to all, the pooled loss and accuracy, and for the AUC the pooled counts of scores in each class.
          Over the rounds, those counts can show whether a known row is among them, and its label.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from parties.data import Target
from parties.errors import DivergedError
from vfl.horizontal.silos.pool import Pool
from vfl.objectives.losses import Scores
from vfl.objectives.metrics import Metrics, auc_of_counts, loss_of, mean_loss, rmse

_EDGES = 1 / (1 + np.exp(-np.linspace(-12, 12, 1023)))  # even in the logit, which also suits rare classes


def validate(
    pool: Pool, target: Target, y: NDArray[Any], scores: Scores, *, with_auc: bool = True
) -> Metrics:
    """As `vfl.objectives.metrics` gives them, but scores in one bin tie. Some silo must have rows."""
    if not np.isfinite(scores).all():
        raise DivergedError("Training diverged: the model's scores are not finite. Lower learning_rate.")
    own = [mean_loss(target, y, scores), np.mean(scores.argmax(axis=1) == y)] if len(y) else [0.0, 0.0]
    if (metric := loss_of(target).metric) == "rmse":
        loss = float(pool.mean(own[0], len(y)))
        return {"validation_loss": loss, "rmse": rmse(target, loss)}
    loss, accuracy = pool.mean(own, len(y)).tolist()
    if metric != "auc" or not with_auc:
        return {"validation_loss": loss, "accuracy": accuracy}
    bins = np.searchsorted(_EDGES, scores[:, 1])
    zeros, ones = pool.count([np.bincount(bins[y == label], minlength=len(_EDGES) + 1) for label in (0, 1)])
    return {"validation_loss": loss, "auc": auc_of_counts(zeros, ones), "accuracy": accuracy}
