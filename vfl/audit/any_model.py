"""The audit of a model that has no attacks of its own: see `vfl.audit.family`.

It knows nothing of the protocol, so it reads only those messages that have a row for each training row.
"""

from collections import defaultdict

import numpy as np

from parties.data import Preprocessor, Target, load
from parties.net.view import View
from parties.party import Holder
from vfl.audit.attacks.direct import READING
from vfl.audit.attacks.inversion import INVERSION
from vfl.audit.findings import Finding
from vfl.audit.knowledge import Floats, Guess, Known
from vfl.audit.learners import learn
from vfl.audit.reading import read
from vfl.audit.scoring import FeatureCase, LabelCase
from vfl.audit.trial import Examined, Trial
from vfl.plan.level import built_in_levels

LEVELS = tuple(built_in_levels())
ATTACKS: tuple[str, ...] = (READING.name, INVERSION.name)

_NOTE = (
    "This model has no attacks of its own, so only messages with a row for each training row were read. "
    "Treat its scores as far too low if it sends batches or sums."
)


def examine(trial: Trial) -> Examined:
    model, findings = trial.fit(record=True), list[Finding]()
    active, count, x, y = model.roster_.active, model.report_["rows"]["train"], {}, np.empty(0)
    if not all("training_rows" in kept for kept in model.kept_.values()):
        return Examined(
            model, [], ["This model does not take its rows from common_rows, so no attack was tried."]
        )
    target = Target.from_json(model.part(active).target)
    prepared = {name: Preprocessor.from_json(part.preprocessor) for name, part in model.parts_.items()}
    for party in (party for party in trial.parties if isinstance(party, Holder)):
        table = load(
            party.data, party.spec, model.terms_.ids, name=party.name, ids=party.ids, labels=party.labels
        )
        places = model.kept_[party.name]["training_rows"][: trial.rows]
        x[party.name] = prepared[party.name].transform(table, places).reshape(len(places), -1)
        y = target.encode(table, places) if party.name == active else y
    rows = np.arange(len(y))
    for name in model.roster_.passives:
        if trial.wanted(READING.name):
            labels = LabelCase(name, active, x[name], y, len(target.classes), trial.knowledge)
            findings += labels.findings(
                {READING: _guesses(model.views_[name], active, count, len(y), labels.known)}
            )
        if trial.wanted(INVERSION.name):
            granted = trial.knowledge.granted(rows, x[name].shape[1])  # the rows are one batch
            case = FeatureCase(active, name, x[active], x[name], prepared[name].feature_names, granted)
            findings += case.findings(
                {INVERSION: _guesses(model.views_[active], name, count, len(y), case.known)}, rows
            )
    return Examined(model, findings, [_NOTE])


def _guesses(view: View, peer: str, count: int, attacked: int, known: Known) -> list[Guess]:
    """From the first and the last of each kind of message that has `count` rows."""
    kinds: dict[object, list[Floats]] = defaultdict(list)
    for reading in read((r for r in view.records if r.peer == peer and r.phase != "align"), count)[0]:
        kinds[reading.source, reading.values.shape[1]].append(reading.values[:attacked])
    return [guess for series in kinds.values() for guess in learn(np.hstack([series[0], series[-1]]), known)]
