"""The target that a label and a loss make together."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from parties.data import Table, Target
from parties.data.vectors import Rows
from parties.errors import InputError
from vfl.objectives.losses import Labels, Loss, loss_for
from vfl.objectives.losses.function import OwnLoss

Functions = Mapping[str, Callable[..., Any]]

_FORMS = {"poisson": "rate", "tweedie": "rate", "huber": "robust", "quantile": "robust", "cox": "survival"}
_HUBER_DELTA = 1.345  # times the labels' spread; under normal errors it keeps 95% of the efficiency


@dataclass(frozen=True)
class OwnTarget(Target):
    """A target with the user's own functions, which are neither stored nor sent."""

    own_loss: Loss | None = None
    own_metrics: Functions = field(default_factory=dict)


def loss_of(target: Target) -> Loss:
    if isinstance(target, OwnTarget) and target.own_loss:
        return target.own_loss
    return loss_for("rate" if target.is_rate else target.task, target.outputs, target.loss)


def with_metrics(target: Target, metrics: Functions) -> Target:
    return dataclasses.replace(OwnTarget(**vars(target)), own_metrics=metrics) if metrics else target


def fit_target(
    table: Table, rows: Rows, task: str | None, loss: Mapping[str, Any] | None, earlier: Target | None = None
) -> Target:
    """`loss` is a table with `kind`. A model that is trained further keeps its `earlier` classes or scale."""
    chosen = dict(loss or {})
    form = _FORMS.get(kind := chosen.get("kind", ""))
    if form and (task not in (None, "regression") or table.has_many_labels):
        given = "a list of labels" if table.has_many_labels else f'task = "{task}"'
        raise InputError(
            f"The loss {kind} is for one label that is a number, and not for {given}. Change one."
        )
    if earlier is None:
        target = Target.fit(table, rows, task, form, chosen)
    elif (form == "rate", form == "survival") != (earlier.is_rate, earlier.task == "survival"):
        raise InputError(
            f"init was trained with {_named(earlier.loss)}, whose outputs mean something else than those of "
            f"{_named(chosen)}. Set the same loss, or start afresh."
        )
    elif (earlier.exposure is None) != (table.spec.exposure_column is None):
        raise InputError(
            "Only one of init and this run has an exposure_column. Make them alike, or start afresh."
        )
    else:
        target = earlier
    if kind == "focal" and target.task == "regression":
        raise InputError(
            f'The loss focal is for classes, and {target.reason}. Set task = "classification", '
            "or another loss."
        )
    if form == "robust" and target.task != "regression":
        raise InputError(f"The loss {kind} is for a number, and init predicts classes. Start afresh.")
    if chosen.get("alpha") is not None and target.task == "multiclass":
        raise InputError(
            "alpha weighs a yes against a no, and this label has more classes. Use class_weight."
        )
    if kind == "huber":  # from here on it is in the units of the standardised label
        chosen["delta"] = _HUBER_DELTA if chosen["delta"] is None else chosen["delta"] / target.scale
    return dataclasses.replace(target, loss=chosen, exposure=table.spec.exposure_column)


def with_function(target: Target, function: Callable[..., Any], y: Labels) -> Target:
    """`y` has some encoded labels, on which the function is tried."""
    own = OwnLoss(
        target.outputs, usual=loss_of(target), function=function, centre=target.mean, scale=target.scale
    )
    return OwnTarget(**vars(target), own_loss=own.fitted(y))


def ordered(target: Target, y: Labels) -> Labels:
    """One value a row, for tools that compare labels. Where it has several, how far it lies above the usual.

    That is the label less what the overall rate gives; an event less the hazard so far; or the first label.
    """
    if y.ndim == 1:
        return y
    loss = loss_for(loss_of(target).task, target.outputs)
    return -loss.derivatives(np.zeros((len(y), loss.outputs)), y, np.ones(len(y)))[0][:, 0]


def _named(loss: Mapping[str, Any]) -> str:
    return f"the loss {loss['kind']}" if loss else "the usual loss"
