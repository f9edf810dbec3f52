"""A party's defences in one run of a network: checked, applied to its labels, counted and disclosed."""

import dataclasses
import json
import math

from parties.crypto.randomness import Stream, derive
from parties.errors import InputError
from parties.net import Roster
from parties.party import Holder
from vfl.defenses import resolve
from vfl.defenses.chain import DefenseChain
from vfl.defenses.journal import Journal
from vfl.networks.learner import TrainingData
from vfl.networks.stages import Prepared
from vfl.plan.batches import Plan
from vfl.plan.disclosure import Fact
from vfl.plan.options import to_json
from vfl.plan.terms import NetworkTerms
from vfl.runtime.loop import EpochTracker


def chain_of(party: Holder) -> DefenseChain:
    try:
        return DefenseChain(resolve(party.defenses))
    except InputError as error:
        raise InputError(f'The defenses of "{party.name}": {error}') from None


def check_defenses(terms: NetworkTerms, roster: Roster, party: Holder) -> None:
    chain_of(party).check(party.name, "active" if party.name == roster.active else "passive", terms.level)


def disclose_defenses(party: Holder, releases: int | None = None) -> list[Fact]:
    """For the owner's own disclosure: no peer is told of its defences."""
    return [
        Fact(f'"{party.name}" defends its data', line)
        for line in chain_of(party).describe(party.role, releases)
    ]


class Defended:
    """One party's defences in a run. `stage` has the labels as they leave them, and methods see no others."""

    def __init__(self, stage: Prepared) -> None:
        session, chain, true = stage.session, stage.defense_chain, stage.data.y
        chain.check_task(stage.net.name, stage.loss.task, stage.net.is_active)
        folder = session.spec.folder
        path = folder / "checkpoints" / "privacy.json" if folder and chain.defenses else None
        subject = derive("defences", session.data_hash.encode(), json.dumps(to_json(chain.defenses)).encode())
        self._journal = Journal(path, subject.hex(), must_exist=bool(path and session.resumed))
        self._true_labels, self.stage = true, stage
        stream = Stream(derive("labels", self._journal.seed))
        if true is not None and (y := chain.labels(true, max(2, stage.loss.outputs), stream)) is not true:
            self.stage = dataclasses.replace(
                stage,
                data=dataclasses.replace(stage.data, y=y),
                rows=dataclasses.replace(stage.rows, y_train=y.numpy()),
                seed=derive("weights", self._journal.seed),  # the usual seed is a hash of the true labels
            )

    def count_releases(self, tracker: EpochTracker, plan: Plan) -> None:
        """From here on, each release of rows is journalled before it leaves."""
        terms, net, first_epoch, released = self.stage.terms, self.stage.net, len(tracker.history), 0
        # The active party releases a batch once for each embedding that it sees.
        apart = net.is_active and not terms.masks_embeddings(net.roster)
        each_pass = plan.rows * (len(net.passives) if apart else 1)
        # A crash in mid-epoch leaves some rows with all of that epoch's releases, and others with none.
        each_epoch = terms.level.releases_per_step if net.name in net.roster.passives[:-1] else 1

        def meter(rows: int) -> None:
            nonlocal released
            if net.traffic.phase != "validate":  # those rows go once an epoch, after the training rows
                released += rows
            begun = len(tracker.history) - first_epoch + (net.traffic.phase == "train")
            self._journal.reach(max(begun * each_epoch, math.ceil(released / each_pass)))

        self.stage.defense_chain.meter = meter

    def with_true_labels(self, data: TrainingData) -> TrainingData:
        """The rows with their true labels again, for training that no peer sees."""
        return dataclasses.replace(data, y=self._true_labels) if data.y is self.stage.data.y else data

    def facts(self) -> list[Fact]:
        return disclose_defenses(self.stage.session.spec.party, self._releases)

    def report(self) -> dict[str, object]:
        defense_chain, role = self.stage.defense_chain, self.stage.session.spec.party.role
        return {"defenses": defense_chain.report(role, self._releases)} if defense_chain.defenses else {}

    @property
    def _releases(self) -> int:
        return max(1, self._journal.releases)
