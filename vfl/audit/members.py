"""The attack on membership: which of its own people a party can tell that another has too."""

import numpy as np
import pyarrow.compute as pc

from parties.data import load
from parties.data.vectors import to_numpy
from parties.party import Holder
from psi.context import FLAGS
from vfl.audit.attack import Attack
from vfl.audit.findings import Finding
from vfl.audit.knowledge import Flags
from vfl.audit.scoring import label_auc
from vfl.audit.trial import Examined, Trial
from vfl.estimators.base import Estimator

MEMBERSHIP = Attack(
    "membership", "members", "Marks those of its own rows that alignment's result or its messages point to."
)
NOTE = (
    'Under reveal = "count" no party knows the training rows, and the other attacks need them, so none was '
    'tried. Audit the job with reveal = "ids" for those.'
)


def examine_hidden(trial: Trial) -> Examined:
    sees = "How many IDs are common, and the model's shape", "The same, the metrics, and what it scores"
    model = trial.fit(record=True)
    if model.terms_.level.opens_final_weights:
        sees = f"{sees[0]}; its own final weights", sees[1]
    return Examined(model, [], [NOTE], sees)


def attack(model: Estimator, trial: Trial) -> list[Finding]:
    if not (trial.wanted(MEMBERSHIP.name) and model.terms_.matches_ids):
        return []
    ids = {
        p.name: load(p.data, p.spec, model.terms_.ids, name=p.name, ids=p.ids, labels=p.labels).ids
        for p in trial.parties
        if isinstance(p, Holder)
    }
    findings = []
    for pair in model.roster_.pairs()[: len(model.roster_.passives)]:
        for attacker, victim in (pair, pair[::-1]):
            own, rows = ids[attacker], to_numpy(ids[attacker].is_valid(), np.bool_)
            truth = to_numpy(pc.is_in(own, value_set=ids[victim]), np.bool_)[rows, None]
            each = (
                label_auc(1.0 * guess[rows, None], truth)
                for guess in _guesses(model, attacker, victim, len(own))
            )
            score = max(filter(None, each), default=None)
            findings.append(Finding(MEMBERSHIP, attacker, victim, score, 0.5, len(truth)))
    return findings


def _guesses(model: Estimator, attacker: str, victim: str, rows: int) -> list[Flags]:
    kept = model.kept_[attacker]
    marked = [kept["aligned_with"][victim]] if "aligned_with" in kept else []
    if matching := kept.get("matching"):
        # These are places in the other's list. They would be its own if a shuffle were missing.
        seen = (record.array for record in model.views_[attacker].records if record.name == FLAGS.name)
        for places in (matching.picks, *(np.flatnonzero(np.unpackbits(flags)) for flags in seen)):
            places = places[places < len(matching.order)]
            marked += [matching.order[places], np.sort(matching.order)[places]]
    return [np.isin(np.arange(rows), places) for places in marked]
