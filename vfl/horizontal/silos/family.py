"""The family of FedAvg: see `vfl.runtime.family`."""

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from torch import nn

from parties.data import Preprocessor, Table, Target
from parties.errors import InputError
from parties.net import Roster
from parties.party import Holder
from vfl.horizontal.silos.disclosure import disclose, has_baseline
from vfl.horizontal.silos.pool import Pool
from vfl.horizontal.silos.rows import SiloRows, prepare
from vfl.horizontal.silos.silo import Silo
from vfl.horizontal.terms import FedTerms
from vfl.horizontal.weights import check_module, initial_module, scores_of
from vfl.networks.learner import PREDICTION_ROWS
from vfl.networks.modules.building import stand_in
from vfl.networks.modules.layers import describe, rebuild
from vfl.networks.modules.model import load_weights, weights_of
from vfl.objectives.losses import Scores
from vfl.objectives.metrics import loss_of, reported
from vfl.plan.events import Notice, Progress
from vfl.plan.terms import Modules
from vfl.runtime.family import LocalModel
from vfl.runtime.session import Fitted, TrainingSession
from vfl.runtime.undertraining import few_steps, poor_result
from vfl.store.folders import PartyModel

__all__ = ["check", "disclose", "local_model", "stored_module", "train"]

_NOT_FOR_SILOS = {
    "bottom": "all silos train one model. Set module for the whole job",
    "defenses": "they act on embeddings and their gradients. Set privacy for the whole job",
    "match_columns": "no rows are matched. Remove them",
}


def check(terms: FedTerms, roster: Roster, party: Holder, modules: Modules) -> None:
    if not party.has_labels:
        raise InputError(f'In FedAvg every party holds labels. Set the label_column of "{party.name}".')
    for key, reason in _NOT_FOR_SILOS.items():
        if getattr(party, key) not in (None, ()):
            raise InputError(f'FedAvg has no use for the {key} of "{party.name}": {reason}.')
    spec = party.spec
    for key in [
        *spec.row_columns,
        *["list of labels"] * party.has_many_labels,
        *["monotone"] * bool(spec.monotone),
        *["duplicates"] * (spec.duplicates == "keep"),
    ]:
        raise InputError(
            f'FedAvg cannot honour the {key} of "{party.name}", which is for vertical models. Remove it.'
        )
    if terms.early_stopping and not terms.validation_fraction:
        raise InputError("early_stopping watches the validation rows. Set validation_fraction above 0.")
    terms.cohort_size(len(roster.holders))
    if modules.get("module") is not None:
        stand_in(modules["module"], "The module")
    check_module(terms, modules, serves=party.name == roster.active)
    if terms.privacy:
        terms.privacy.epsilon(1)  # a missing accountant should not come to light after the training


def train(session: TrainingSession) -> Fitted:
    net, terms = session.net, cast(FedTerms, session.spec.terms)
    if terms.is_masked and terms.cohort_size(len(net.roster.holders)) == 2:
        net.notify(Notice("With two silos in a round, each can work out the other's update from their sum."))
    net.notify(Progress("Agreeing on columns"))
    with session.stage("prepare"):
        pool = Pool(net)
        data = prepare(session, pool, terms)
        silo = Silo(session, pool, terms, data)
        del session.table  # its prepared features are all that is needed now
    if net.is_active:
        session.warn(few_steps(silo.rounds * silo.steps, silo.rounds))
    with session.stage("train"):
        tracker = silo.train()
    rounds, baseline = len(tracker.history), {}
    details: dict[str, object] = {
        "rounds": rounds,
        "task": data.target.task,
        "task_reason": data.target.reason,
    }
    if has_baseline(terms):
        net.notify(Progress("Training alone, to compare"))
        with net.phase("baseline"):
            baseline, details["baseline_of"] = silo.alone(tracker.best_epoch), "each silo"
    epsilon = terms.privacy.epsilon(rounds + silo.repeated) if terms.privacy else None
    if terms.privacy:
        details |= {"epsilon": epsilon, "delta": terms.privacy.delta}
    metrics = tracker.metrics
    if net.is_active:
        session.warn(poor_result(data.target, _like_pooled(data), metrics, baseline))
    return Fitted(
        data.preprocessor,
        data.target,
        {"module": describe(silo.module)},
        weights_of(silo.module),
        disclose(terms, net.roster, epsilon),
        data.counts,
        tracker.history,
        metrics,
        reported(baseline),
        details,
    )


def _like_pooled(data: SiloRows) -> NDArray[Any]:
    """Stands for the pooled validation labels, which no silo has: even classes, or standardised values."""
    values = np.arange(len(data.target.classes)) if data.target.classes else np.array([-1.0, 1.0])
    return np.resize(values, data.counts["validation"])


def stored_module(part: PartyModel, given: Any = None) -> nn.Module:
    """The global model. `given` is the user's own module, where only their code can build it."""
    if part.model["module"] is not None:
        module = rebuild(part.model["module"])
    elif isinstance(given, nn.Module):
        module = initial_module(given, Preprocessor.from_json(part.preprocessor).shape, 0, 0)
    else:
        raise InputError(
            "This model was trained with your own module, and a folder holds no code. "
            'Load it in Python with vfl.load(folder, modules={"module": module}).'
        )
    load_weights(module, part.tensors)
    return module.eval()


def local_model(part: PartyModel, given: Any = None) -> LocalModel:
    """A silo needs no partner, so this is the whole model."""
    assert part.target is not None
    module, preprocessor = stored_module(part, given), Preprocessor.from_json(part.preprocessor)
    loss = loss_of(Target.from_json(part.target))

    def score(table: Table, rows: NDArray[np.int64]) -> Scores:
        chunks = np.array_split(rows, len(rows) // (8 * PREDICTION_ROWS) + 1)
        return np.concatenate([scores_of(module, loss, preprocessor.transform(table, c)) for c in chunks])

    return score
