"""SecureBoost."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from parties.errors import InputError
from vfl.estimators.base import Estimator
from vfl.estimators.parameters import Settings
from vfl.plan.level import Level
from vfl.plan.options import OptionTable, build
from vfl.trees.terms import DEFAULTS, SHARED_CANDIDATES, SHARED_DEFAULTS, BoostTerms, Goss

if TYPE_CHECKING:
    import pandas as pd

    from vfl.runtime.family import Family
    from vfl.store.folders import PartyModel


class SecureBoost(Estimator):
    """Gradient-boosted trees whose splits may use any party's columns.

    Args:
        level: "P2" encrypts the gradients, as does `P2(key_bits=3072)`; "P1" grows the same trees without.
            "P3" and "P4" grow trees on secret shares. P3 then opens each party's splits to it, and P4 none.
        epochs: rounds of boosting, one tree each; by default 100, or 40 on shares.
        learning_rate: shrinks every leaf's value; by default 0.15, or 0.3 on shares.
        max_depth: the most splits from a root to a leaf; by default 6, or 4 on shares.
        max_bins: the most bins of a numeric column, beside one for its missing values; by default 255, or
            64 on shares.
        max_candidates: on shares, where each costs time and bytes, the splits that a node compares. Columns
            get fewer bins to fit, but keep 15 splits each. By default 360, or no limit if max_bins is given.
        min_node_size: the fewest sampled rows in a node. Every party enforces it.
        min_gain: the least fall in the loss for which a node is split, in units of the gradients' noise:
            a random split gains about 0.5. Noise is Σg² / Σh, which is near 1 for two classes.
        l2: adds l2/2 · value² to the rows' summed loss, for each leaf.
        l1: adds l1 · |value| to it.
        row_fraction: the share of the training rows that chooses a tree's splits. By default half, or
            two thirds on shares, but at least 2,000 rows.
        column_fraction: the share of all parties' columns that a tree may use.
        goss: choose rows by their gradients instead: True, a `vfl.trees.Goss`, or a table of its keys.
            The sample then says much about the labels.
        own_trees: how many first trees use only the active party's columns, unseen by the others.
        validation_fraction: the share of the labelled rows that is held out.
        early_stopping: stop once the validation loss has not improved for a while, and keep the best model.
        patience: how many epochs that while lasts.
        task: "classification" or "regression", where the labels leave it open.
        class_weight: "balanced", or a weight for each class.
        baseline: also grow trees on the active party's columns alone, for `baseline_` and fallback scores.
        align: how IDs are matched: the keys of a job's `[align]` table, as a dict.
        id_format: "email", "phone" or "hex" gives such IDs one spelling before they are compared.
        partners: "any" also trains on and scores the rows that only some passive parties hold.
        random_state: seeds each tree's sample of rows and columns.
        methods: `["select_features"]`, as for networks; trees take no other.
        folds: also cross-validate on this many parts of the training rows, for `report_["cross_validation"]`.
        calibration: fit the probabilities to the validation rows, as class weights call for.
        threshold: of two classes, predict the second from this probability on; by default 0.5.
        loss: "focal", "poisson", "tweedie", "huber", "quantile" or "cox"; a table with `kind` and options; or
            a function of outputs and labels that gives one value a row. docs/losses.md explains each.
        metrics: your own, by name: functions of the labels and the predictions.
    """

    model = "boost"
    terms_class = BoostTerms

    @staticmethod
    def load_family() -> Family:
        from vfl.trees import family

        return family

    def __init__(
        self,
        *,
        level: str | Level | OptionTable = "P2",
        epochs: int | None = None,
        learning_rate: float | None = None,
        max_depth: int | None = None,
        max_bins: int | None = None,
        max_candidates: int | None = None,
        min_node_size: int = 20,
        min_gain: float = 2.0,
        l2: float = 10.0,
        l1: float = 0.0,
        row_fraction: float | None = None,
        column_fraction: float = 1.0,
        goss: bool | Goss | Mapping[str, float] | None = None,
        own_trees: int = 0,
        validation_fraction: float = 0.2,
        early_stopping: bool = False,
        patience: int = 10,
        task: str | None = None,
        class_weight: str | Mapping[Any, float] | None = None,
        baseline: bool = True,
        align: Any = None,
        id_format: str | None = None,
        partners: str = "all",
        random_state: int = 0,
        methods: Sequence[Any] = (),
        folds: int | None = None,
        calibration: bool = False,
        threshold: float | None = None,
        loss: Any = None,
        metrics: Mapping[str, Any] | None = None,
    ) -> None:
        self._store(locals())

    def _settings(self) -> Settings:
        settings = super()._settings()
        if isinstance(goss := settings["goss"], Mapping):
            goss = build(Goss, goss, "goss")
        elif isinstance(goss, bool):
            goss = Goss() if goss else None
        if not isinstance(goss, Goss | None):
            raise InputError(f"goss is {goss!r}. Give true, or its keys: goss = {{top = 0.2, rest = 0.1}}.")
        if (
            settings["level"].on_shares
            and settings["max_bins"] is None
            and settings["max_candidates"] is None
        ):
            settings["max_candidates"] = SHARED_CANDIDATES
        defaults = SHARED_DEFAULTS if settings["level"].on_shares else DEFAULTS
        return (
            settings
            | {name: value for name, value in defaults.items() if settings[name] is None}
            | {"goss": goss}
        )

    @property
    def importance_(self) -> pd.DataFrame:
        """A row for each party: its `splits`, and their share of all `gain`. Only the active party has it."""
        import pandas as pd

        found = self._with_splits().report.get("importance", {})
        rows = [{"party": name, **importance} for name, importance in found.items()]
        return pd.DataFrame(rows, columns=["party", "splits", "gain"]).set_index("party")

    @property
    def column_importance_(self) -> pd.DataFrame:
        """The same for each column of the parties that are here. `gain` needs the active party's part."""
        import pandas as pd

        from vfl.trees.importance import by_column

        self._with_splits()
        frame = pd.DataFrame(
            by_column(self.parts_, self.roster_), columns=["party", "column", "splits", "gain"]
        )
        return frame.sort_values(["gain", "splits"], ascending=False, kind="stable", ignore_index=True)

    def _with_splits(self) -> PartyModel:
        part = self._own_part()
        if self.terms_.level.keeps_weights_shared:
            raise InputError(
                f"At {self.terms_.level.name} the splits stay shared, "
                "so nobody knows what the trees owe to a "
                'party or a column. Train at level = "P3" for that.'
            )
        return part

    def _variables(self) -> dict[str, pd.DataFrame]:
        part = self._own_part()
        if part.name != self.roster_.active or self.terms_.level.keeps_weights_shared:
            return {}
        columns = self.column_importance_.set_index("column")
        columns = columns[columns.pop("party") == part.name]
        return {
            "Splits and share of the gain, by party": self.importance_,
            f"The same for {part.name}": columns,
        }
