"""What the active party makes of scores: the rows of scores.csv, and of an explanation."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from parties.data import Table, Target
from vfl.objectives.decisions import Calibration, Points, choose_classes, log_odds
from vfl.objectives.losses import Floats, Scores
from vfl.objectives.metrics import loss_of
from vfl.runtime.family import LocalModel
from vfl.runtime.rowset import Indices
from vfl.runtime.sharing import REASONS_OF_A_PARTY, Explanation
from vfl.store import schemas
from vfl.store.folders import PartyModel

if TYPE_CHECKING:
    import pandas as pd

REASONS = 4  # of all parties together


@dataclass(frozen=True)
class Decisions:
    """How a stored model's scores are read."""

    target: Target
    calibration: Calibration | None = None  # of the joint model alone
    threshold: float | None = None
    points: Points | None = None

    @classmethod
    def of(cls, part: PartyModel) -> Self:
        stored = part.model.get("calibration")
        calibration = schemas.CALIBRATION.parse(stored) if stored else None
        return cls(Target.from_json(part.target), calibration, part.terms.get("threshold"), points_of(part))

    def calibrated(self, scores: Scores) -> Scores:
        return self.calibration(scores) if self.calibration else scores

    def uncalibrated(self, scores: Scores) -> Scores:
        if (found := self.calibration) is None:
            return scores
        return Calibration(1 / found.slope, tuple(-each / found.slope for each in found.intercepts))(scores)

    def frame(self, scores: Scores, exposures: Floats | None = None) -> pd.DataFrame:
        """`exposures` are those of the rows, if the model has an `exposure_column`."""
        import pandas as pd

        frame = self.target.decode(scores).reset_index(drop=True)
        if self.target.exposure is not None:
            assert exposures is not None
            return frame.assign(prediction=frame["prediction"] * exposures, rate=frame["prediction"])
        if self.threshold is not None and self.target.names:
            frame["prediction"] = self.target.listed(scores >= self.threshold)
        elif self.threshold is not None:
            frame["prediction"] = pd.Index(self.target.classes).take(choose_classes(scores, self.threshold))
        return frame.assign(points=self.points(log_odds(scores))) if self.points else frame

    def explained(self, explanation: Explanation) -> tuple[Scores, pd.DataFrame]:
        """The scores, and their outputs as a base and contributions, with the reasons."""
        import pandas as pd

        target, base, parts = self.target, explanation.base, np.array([*explanation.contributions.values()])
        scores = self.calibrated(loss_of(target).scores(base + parts.sum(axis=0)))
        if calibration := self.calibration:
            shift = (
                np.diff(calibration.intercepts) if target.outputs == 1 else np.array(calibration.intercepts)
            )
            base, parts = calibration.slope * base + shift, calibration.slope * parts
        origin, slope = target.linear_units
        base, parts = base * slope + origin, parts * slope
        # Of many classes, the predicted one's logit is explained, less the mean of all logits.
        # Of several labels, it is the likeliest one's.
        less = 1 / target.outputs if target.classes else 0.0
        read = np.eye(target.outputs)[scores.argmax(axis=1)] - less if target.outputs > 1 else 1.0
        sums = dict(zip(explanation.contributions, (parts * read).sum(axis=2), strict=True))
        columns = {"base": np.broadcast_to((base * read).sum(axis=-1), len(scores))}
        columns |= {f"contribution_{name}": values for name, values in sums.items()}
        return scores, pd.DataFrame(columns | _merged_reasons(explanation, sums, len(scores)))


def points_of(part: PartyModel) -> Points | None:
    terms = part.terms
    is_scorecard = {"base_score", "base_odds", "points_to_double"} <= terms.keys()
    return (
        Points(terms["base_score"], terms["base_odds"], terms["points_to_double"]) if is_scorecard else None
    )


def _merged_reasons(
    explanation: Explanation, sums: dict[str, Floats], rows: int
) -> dict[str, NDArray[np.object_]]:
    """A party's kth reason ranks by its contribution over k. No party tells what a single reason weighs."""
    texts, claims = [np.full((rows, REASONS), None)], [np.full((rows, REASONS), -np.inf)]
    ranks = np.arange(1, REASONS_OF_A_PARTY + 1)
    for name, (known, codes) in explanation.reasons.items():
        texts.append(np.array([*known, None], object)[codes])
        claim = np.where(sums[name][:, None] > 0, sums[name][:, None] / ranks, sums[name][:, None] * ranks)
        claims.append(np.where(codes >= 0, claim, -np.inf))
    order = np.argsort(-np.hstack(claims), axis=1, kind="stable")[:, :REASONS]
    return {
        f"reason_{k}": column for k, column in enumerate(np.take_along_axis(np.hstack(texts), order, 1).T, 1)
    }


def with_partners(more: pd.DataFrame | None, holders: dict[str, NDArray[np.bool_]]) -> pd.DataFrame:
    """With a column `partners` that names those who hold each row, as in "bureau+telco"."""
    import pandas as pd

    held = np.column_stack([*holders.values()]).tolist()
    frame = pd.DataFrame({"partners": ["+".join(compress(holders, flags)) for flags in held]})
    return frame if more is None else pd.concat([frame, more[: len(frame)].reset_index(drop=True)], axis=1)


def score_frame(
    part: PartyModel,
    table: Table,
    rows: Indices,
    matched: NDArray[np.bool_],
    scores: Scores | None,
    fallback: LocalModel | None = None,
    more: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """The output for some of the table's rows. `scores`, and any `more` columns, are of `rows[matched]`."""
    import pandas as pd

    decisions = Decisions.of(part)
    values = np.zeros((len(rows), len(decisions.target.probabilities) or 1))
    status = np.where(matched, "ok", "fallback" if fallback else "unmatched")
    if scores is not None:
        values[matched] = scores
    if fallback and not matched.all():
        values[~matched] = fallback(table, rows[~matched])
    decoded = decisions.frame(values, table.row_columns.exposures(rows))
    if (unscored := status == "unmatched").any():
        # Nullable types keep a class 1 from turning into 1.0 beside an empty cell.
        if decoded["prediction"].dtype.kind in "iub":
            decoded["prediction"] = decoded["prediction"].convert_dtypes()
        decoded = decoded[~unscored].reindex(decoded.index)
    ids = table.id_frame().iloc[rows].reset_index(drop=True)
    frames = [ids, pd.DataFrame({"status": status}), decoded]
    frames += [] if more is None else [more.set_axis(np.flatnonzero(matched)).reindex(decoded.index)]
    return table.indexed(pd.concat(frames, axis=1), rows)
