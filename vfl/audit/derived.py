"""P2's view derived from a run at P1, for studies that would take hours under encryption.

Both levels give a passive party the same batch gradients. P2 gives it nothing else that it can read.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from parties.errors import InputError
from parties.party import Party
from vfl.audit.findings import Finding
from vfl.audit.knowledge import Knowledge
from vfl.audit.networks import BUILT_IN, attack_labels
from vfl.audit.recording import Recorder, Recording
from vfl.audit.view import AttackerView
from vfl.estimators.base import Estimator


@dataclass(frozen=True)
class Study:
    """A run at P1, as its first passive party saw it."""

    model: Estimator
    at_p1: AttackerView
    victim: Recording

    @classmethod
    def run(cls, estimator: Estimator, parties: Sequence[Party], recorder: Recorder) -> "Study":
        settings = estimator.get_params()
        if settings["batch_size"] is None:
            raise InputError("P1 and P2 choose different batches by default. Set batch_size.")
        model = type(estimator)(**settings | {"level": "P1", "baseline": False, "methods": [recorder]})
        kept, roster = model.fit(parties, progress=False).kept_, model.roster_
        return cls(model, kept[roster.passives[0]]["recording"].view, kept[roster.active]["recording"])

    @property
    def at_p2(self) -> AttackerView:
        return self.at_p1.as_at_p2()

    def attack(self, view: AttackerView, names: Sequence[str], knowledge: Knowledge) -> dict[str, Finding]:
        findings = attack_labels(view, self.victim, knowledge, [a for a in BUILT_IN if a.name in names])
        return {finding.attack.name: finding for finding in findings}
