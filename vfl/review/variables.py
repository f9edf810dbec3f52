"""A linear model's coefficients and a scorecard's points, from the parts that are at hand."""

import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd
from pydantic import TypeAdapter
from scipy.special import ndtr

from parties.data import Binned, Preprocessor, Target
from parties.errors import InputError, suggest
from vfl.networks.coefficients import Design, affine_map, stored_bottom
from vfl.networks.inference import REQUIREMENTS, Coefficients, coefficients_of
from vfl.plan.events import VflWarning
from vfl.runtime.output import Decisions, points_of
from vfl.store.folders import PartyModel

_SHARED = "At P4 no party holds its weights, so there are no coefficients or points by bin. Train at P3."


def coefficients(parts: Mapping[str, PartyModel], party: str) -> pd.DataFrame:
    roster = next(iter(parts.values())).roster
    if party not in roster.holders:
        raise InputError(f'This model has no party "{party}". {suggest(party, roster.holders)}')
    if any("shares" in part.tensors for part in parts.values()):
        raise InputError(_SHARED)
    known, active = _known(parts), parts.get(roster.active)
    if party not in known:
        raise InputError(
            f'The bottom of "{party}" is not linear in the columns of a table, so it has no coefficients.'
            if party in parts
            else f'The coefficients of "{party}" are not here. It can read them itself, or list '
            '"coefficients" under its share before training.'
        )
    if all(row.std_error is None for row in known[party].rows) and known[party].rows:
        warnings.warn(f"These coefficients have no standard errors. {REQUIREMENTS}", VflWarning, stacklevel=3)
    if active is None and parts[party].model["shapes"]["task"] == "regression":
        text = f'These are in standard deviations of the label, whose size only "{roster.active}" knows.'
        warnings.warn(text, VflWarning, stacklevel=3)
    return _table(known, party, active or next(iter(parts.values())))


def known_coefficients(part: PartyModel) -> dict[str, pd.DataFrame]:
    """What one party may know, for its report."""
    known = _known({part.name: part})
    return {f"Coefficients of {name}": _table(known, name, part) for name in known}


def _known(parts: Mapping[str, PartyModel]) -> dict[str, Coefficients]:
    known = {}
    for name, part in parts.items():
        preprocessor, bottom = Preprocessor.from_json(part.preprocessor), stored_bottom(part)
        if bottom is not None and not (preprocessor.block or preprocessor.untouched):
            known[name] = coefficients_of(Design.of(preprocessor), bottom, part.model.get("std_errors"))
    for part in parts.values():
        shared = TypeAdapter(dict[str, Coefficients]).validate_python(
            part.model.get("shared_coefficients", {})
        )
        known |= {name: found for name, found in shared.items() if name not in known}
    return known


def _table(known: Mapping[str, Coefficients], party: str, part: PartyModel) -> pd.DataFrame:
    """The intercept needs every party's constant, and stands with the active party's."""
    active, has_labels = part if part.target else None, part.model["shapes"]["task"] == "multilabel"
    own, target = known[party], Target.from_json(active.target) if active else Target("binary")
    origin, slope = target.linear_units
    names, errors = [row.feature for row in own.rows], np.array([row.std_error for row in own.rows], float)
    values = np.array([row.values for row in own.rows]).reshape(len(names), len(own.constants)) * slope
    is_whole = active and party == active.name and len(known) == len(active.roster.holders)
    if is_whole and target.task != "survival":  # whose likelihood has no intercept
        intercept = np.sum([each.constants for each in known.values()], axis=0) * slope + origin
        names, values, errors = (
            [*names, "(intercept)"],
            np.vstack([values, intercept]),
            np.append(errors, np.nan),
        )
    index = pd.Index(names, name="feature")
    if values.shape[1] > 1 and has_labels:
        labels = target.names or range(1, values.shape[1] + 1)
        index = pd.MultiIndex.from_product([names, labels], names=["feature", "label"])
        errors = np.array(np.nan)
    elif values.shape[1] > 1:  # each class against the first
        classes = target.classes[1:] or range(1, values.shape[1])
        index, values, errors = (
            pd.MultiIndex.from_product([names, classes], names=["feature", "class"]),
            values[:, 1:] - values[:, :1],
            np.array(np.nan),
        )
    table = pd.DataFrame({"coefficient": values.ravel(), "std_error": errors * slope}, index)
    return table.assign(p_value=2 * ndtr(-abs(table["coefficient"] / table["std_error"])))


def points(parts: Mapping[str, PartyModel], part: PartyModel) -> pd.DataFrame:
    """A calibration scales every party's points, and only the active party's part knows of it."""
    preprocessor, bottom, scale = (
        Preprocessor.from_json(part.preprocessor),
        stored_bottom(part),
        points_of(part),
    )
    if bottom is None or scale is None:
        raise InputError(_SHARED)
    active = parts.get(part.roster.active)
    calibration = Decisions.of(active).calibration if active else None
    slope, shift = (calibration.slope, np.diff(calibration.intercepts)) if calibration else (1.0, np.zeros(1))
    matrix, bias = (slope * each for each in affine_map(bottom, preprocessor.shape[0]))
    usual = bias + preprocessor.average @ matrix  # so that an average row gets no points from any column
    rows = [
        ("base", "", 1.0, float((scale(usual + shift) if part is active else scale.per_logit * usual)[0]))
    ]
    spans = {column.name: column.features for column in preprocessor.columns if column.reason is None}
    for step in preprocessor.needed:
        assert isinstance(step, Binned)
        each = scale.per_logit * (step.features.T - step.average) @ matrix[spans[step.name], 0]
        rows += [(step.name, *row) for row in zip(step.labels, step.shares, each.tolist(), strict=True)]
    return pd.DataFrame(rows, columns=["column", "bin", "share", "points"])
