"""The audit of a model that has no attacks of its own: see `vfl.audit.family`.

It knows nothing of the protocol, so it reads only those messages that have a row for each training row.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from parties.data import Preprocessor, Target, load
from parties.party import Holder
from vfl.audit.attack import Attack, on
from vfl.audit.attacks import direct, inversion
from vfl.audit.findings import Finding
from vfl.audit.knowledge import Floats, Guess, Known
from vfl.audit.learners import learn
from vfl.audit.reading import read
from vfl.audit.scoring import FeatureCase, LabelCase
from vfl.audit.trial import Examined, Trial
from vfl.audit.view import RecordedView
from vfl.estimators.base import Estimator

_NOTE = (
    "This model has no attacks of its own, so only messages with a row for each training row were read. "
    "Treat its scores as far too low if it sends batches or sums."
)


class _Learning(Attack):
    def guess(self, view: RecordedView, known: Known) -> list[Guess]:
        """From the first and the last of each kind of message that has a row for each training row."""
        records = (r for r in view.records if r.peer == known.victim and r.phase != "align")
        kinds: dict[object, list[Floats]] = defaultdict(list)
        for reading in read(records, view.count)[0]:
            kinds[reading.source, reading.values.shape[1]].append(reading.values[: len(view.x)])
        return [guess for each in kinds.values() for guess in learn(np.hstack([each[0], each[-1]]), known)]


BUILT_IN = tuple(_Learning(a.name, a.secret, a.description) for a in (direct.Reading, inversion.Inversion))
ATTACKS = tuple(attack.name for attack in BUILT_IN)


def examine(trial: Trial) -> Examined:
    model = trial.fit(record=True)
    if not is_recorded(model):
        return Examined(
            model, [], ["This model does not take its rows from common_rows, so no attack was tried."]
        )
    return Examined(model, attack_recorded(model, trial, trial.attacks(BUILT_IN)), [_NOTE])


def is_recorded(model: Estimator) -> bool:
    return all("training_rows" in kept and name in model.views_ for name, kept in model.kept_.items())


def attack_recorded(model: Estimator, trial: Trial, attacks: Sequence[Attack]) -> list[Finding]:
    """Attacks on labels and on the training rows' features, with the views of `fit(record=True)`."""
    active, count, views, y = model.roster_.active, model.report_["rows"]["train"], {}, np.empty(0)
    held = {}
    target = Target.from_json(model.part(active).target)
    prepared = {name: Preprocessor.from_json(part.preprocessor) for name, part in model.parts_.items()}
    for party in (party for party in trial.parties if isinstance(party, Holder)):
        table = load(
            party.data, party.spec, model.terms_.ids, name=party.name, ids=party.ids, labels=party.labels
        )
        places = model.kept_[party.name]["training_rows"][: trial.rows]
        x = prepared[party.name].transform(table, places).reshape(len(places), -1)
        views[party.name] = RecordedView(party.name, x, model.views_[party.name].records, count)
        held[party.name] = places < len(table)
        y = target.encode(table, places) if party.name == active else y
    rows, findings = np.arange(len(y)), list[Finding]()
    for name in model.roster_.passives:
        x = views[name].x
        if chosen := on("labels", attacks):
            labels = LabelCase(name, active, x, y, len(target.classes), trial.knowledge, held[name])
            findings += labels.findings(labels.evidence(chosen, views[name]))
        if chosen := [attack for attack in on("features", attacks) if attack.rows == "training"]:
            granted = trial.knowledge.granted(rows[held[name]], x.shape[1])  # the rows are one batch
            case = FeatureCase(
                active, name, views[active].x, x, prepared[name].feature_names, granted, held[name]
            )
            findings += case.findings(case.evidence(chosen, views[active], rows), rows)
    return findings
