"""The loss that boosting descends, on some labelled rows. Only the active party has any."""

import numpy as np

from parties.data import Target
from vfl.objectives.losses import Floats, Labels
from vfl.objectives.metrics import loss_of
from vfl.runtime.hidden_rows import labelled


class LabelledRows:
    """Some rows' labels and weights. `class_weights` has one for each class."""

    def __init__(
        self, target: Target, y: Labels, class_weights: Floats | None, row_weights: Floats | None = None
    ) -> None:
        self.target, self.y, self.loss, self._class_weights = target, y, loss_of(target), class_weights
        weights = np.ones(len(y)) if class_weights is None else class_weights[y] / class_weights.max()
        self.row_weights, weights = row_weights, weights if row_weights is None else weights * row_weights
        self._weights = weights / weights.mean() if len(y) else weights  # so that l2 keeps its meaning

    def followed_by(self, other: "LabelledRows") -> "LabelledRows":
        y, weights = labelled((self.y, other.y), (self.row_weights, other.row_weights))
        return LabelledRows(self.target, y, self._class_weights, weights)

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
