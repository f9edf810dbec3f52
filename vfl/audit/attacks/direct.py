"""Labels from messages about single rows: their values, sign, length and direction.

After Li et al. (ICLR 2022) for length and direction, and Fu et al. (USENIX Security 2022) for the sign.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from vfl.audit.attack import Attack
from vfl.audit.knowledge import Floats, Guess, Known
from vfl.audit.learners import learn, linear
from vfl.audit.view import AttackerView

SeriesAttack = Callable[[Floats, Known], Iterable[Guess]]  # of a series: (epochs, rows, values)


class Reading(Attack):
    """Reads each message about a row, and learns what it says of the label."""

    name, secret = "reading", "labels"

    def guess(self, view: AttackerView, known: Known) -> list[Guess]:
        return on_messages(by_value, view, known)


class Sign(Attack):
    """A row's gradient is negative for its own class alone."""

    name, secret = "sign", "labels"

    def guess(self, view: AttackerView, known: Known) -> list[Guess]:
        return on_messages(by_sign, view, known)


class Norm(Attack):
    """Rows of the rarer class surprise the model, so their gradients are longer."""

    name, secret = "norm", "labels"

    def guess(self, view: AttackerView, known: Known) -> list[Guess]:
        return on_messages(_by_norm, view, known) if known.columns == 1 else []


class Direction(Attack):
    """The gradients of one class point the same way."""

    name, secret = "direction", "labels"

    def guess(self, view: AttackerView, known: Known) -> list[Guess]:
        return on_messages(by_direction, view, known)


def on_messages(score: SeriesAttack, view: AttackerView, known: Known) -> list[Guess]:
    if view.opaque and not view.series:  # all were read, and none says anything
        return [np.zeros((len(view.x), known.columns))]
    return [guess for series in view.series for guess in score(series, known)]


def by_value(series: Floats, known: Known) -> Iterator[Guess]:
    first, mean, last = over_epochs(series)
    yield from learn(np.hstack([first, mean, last]), known)
    if series.shape[2] == 1 < known.columns:  # it may be the class's number
        yield (first == np.arange(known.columns)).astype(np.float64)


def by_sign(series: Floats, known: Known) -> list[Guess]:
    """In splitVFL the head turns the gradient, so for two classes this takes its largest entry."""
    if known.columns == 1:
        series = series[:, :, [np.nansum(np.square(series), axis=(0, 1)).argmax()]]
    return over_epochs(-series) if series.shape[2] == known.columns else []


def _by_norm(series: Floats, known: Known) -> list[Guess]:
    return over_epochs(np.linalg.norm(series, axis=2, keepdims=True))


def by_direction(series: Floats, known: Known) -> Iterator[Guess]:
    """Cosines with the main axis; and, since short gradients drown in noise, plain projections too."""
    units = series / np.maximum(np.linalg.norm(series, axis=2, keepdims=True), 1e-30)
    for vectors in (units, series):
        if known.columns == 1:
            yield from over_epochs(_along_main_axis(vectors))
        first, mean, last = over_epochs(vectors)
        if len(known):
            yield linear(np.hstack([first, mean, last]), known)
        if known.columns > 1 and vectors is units:
            yield _clusters(np.nan_to_num(mean), known.columns)


def _along_main_axis(series: Floats) -> Floats:
    """The axis turns as the head trains, so each epoch has its own, pointing the way of those before."""
    scores, so_far = np.empty((*series.shape[:2], 1)), np.zeros(series.shape[1])
    for epoch, vectors in enumerate(series):
        filled = np.nan_to_num(vectors).astype(np.float64)
        axis = np.linalg.eigh(filled.T @ filled)[1][:, -1]
        axis *= 1 if (filled @ axis) @ so_far >= 0 else -1
        scores[epoch, :, 0] = vectors @ axis
        so_far += filled @ axis
    return scores


def _clusters(vectors: Floats, classes: int) -> Guess:
    from sklearn.cluster import KMeans

    if len(np.unique(vectors, axis=0)) < classes:
        return np.zeros((len(vectors), classes))
    distances: Guess = KMeans(classes, n_init=3, random_state=0).fit_transform(vectors)
    return -distances


def over_epochs(series: Floats) -> list[Guess]:
    """The first epoch; the mean of all, each at one scale, which averages noise away; and the last."""
    seen, filled = np.isfinite(series[:, :, :1]), np.nan_to_num(series).astype(np.float64)
    scales = np.sqrt(np.square(filled).sum(axis=(1, 2)) / np.maximum(seen.sum(axis=(1, 2)), 1))
    total = (filled / np.maximum(scales, 1e-30)[:, None, None]).sum(axis=0)
    return [series[0], total / np.where(seen.any(axis=0), seen.sum(axis=0), np.nan), series[-1]]
