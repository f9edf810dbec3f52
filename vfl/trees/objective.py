"""The loss that boosting descends, on some labelled rows. Only the active party has any."""

import numpy as np

from parties.data import Target
from vfl.objectives.losses import Floats, Labels
from vfl.objectives.metrics import loss_of


class LabelledRows:
    """Some rows' labels and weights. `class_weights` has one for each class."""

    def __init__(
        self, target: Target, y: Labels, class_weights: Floats | None, row_weights: Floats | None = None
    ) -> None:
        self.target, self.y, self.loss = target, y, loss_of(target)
        weights = np.ones(len(y)) if class_weights is None else class_weights[y] / class_weights.max()
        self.row_weights, weights = row_weights, weights if row_weights is None else weights * row_weights
        self._weights = weights / weights.mean() if len(y) else weights  # so that l2 keeps its meaning

    @property
    def weights(self) -> Floats:
        return self._weights

    def start(self) -> Floats:
        """The best constant margins."""
        return self.loss.start(self.y, self._weights)

    def derivatives(self, margins: Floats) -> tuple[Floats, Floats]:
        """Each row's gradient, and the diagonal of its hessian: both (rows, outputs)."""
        return self.loss.derivatives(margins, self.y, self._weights)

    def mean_loss(self, margins: Floats) -> float:
        return self.loss.mean_of_scores(self.loss.scores(margins), self.y, self._weights)
