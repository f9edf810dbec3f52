"""One party's training run, from its file to its model folder, for any kind of model."""

import json
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from parties.crypto.paillier import backend
from parties.crypto.randomness import derive
from parties.data import Preprocessor, load
from parties.data.links import write_links
from parties.data.parse.ids import id_terms
from parties.errors import InputError
from parties.net import Network
from parties.net.view import View
from parties.workers import limit_threads
from vfl.objectives.decisions import Calibration
from vfl.plan.events import Disclosed, Notice, Progress
from vfl.plan.options import to_json
from vfl.runtime.dealer import call_dealer, record_view
from vfl.runtime.family import Family
from vfl.runtime.loop import disclose_stop
from vfl.runtime.party import barrier, open_party
from vfl.runtime.resume import Holdings, Start, agree_start
from vfl.runtime.rows import divided_rows
from vfl.runtime.session import AlreadyFinishedError, Fitted, TrainingSession, TrainSpec
from vfl.runtime.trials import Trials, count_runs
from vfl.runtime.warm_start import check_init, disclose_init
from vfl.statistics.reference import score_reference
from vfl.store import schemas
from vfl.store.checkpoints import Checkpoint, Checkpoints
from vfl.store.folders import PartyModel, commit_part, holds_model, load_part, stage_part, staged_runs


@dataclass(frozen=True)
class Outcome:
    """What a data holder hands back to its caller."""

    part: PartyModel
    bytes_sent: int
    view: View | None
    kept: dict[str, Any]


def train_party(load_family: Callable[[], Family], spec: TrainSpec, net: Network) -> Outcome:
    """A data holder's whole program."""
    family = load_family()
    with limit_threads(spec.party.threads):  # once the family has loaded its libraries
        return _train(family, spec, net)


def _train(family: Family, spec: TrainSpec, net: Network) -> Outcome:
    party, began = spec.party, time.perf_counter()
    backend()  # a wrong VFL_BACKEND should not come to light after the training
    for key in () if spec.terms.takes_network_keys else party.network_keys:
        raise InputError(f'"{party.name}" sets {key}, which only SplitVFL and AggVFL can honour. Remove it.')
    for terms in (spec.terms, *spec.candidates):
        family.check(terms, net.roster, party, spec.modules)
    check_init(spec, net.roster)
    net.notify(Disclosed(family.disclose(spec.terms, net.roster).summary))
    net.notify(Progress("Reading"))
    earlier = Preprocessor.from_json(spec.init.preprocessor) if spec.init else None
    given = {"ids": party.ids, "labels": party.labels}
    table = load(
        party.data, party.spec, spec.terms.ids, name=party.name, **given, preprocessor=earlier, to_train=True
    )
    for note in table.notes:
        net.notify(Notice(note))
    seconds = {"align": time.perf_counter() - began}
    holdings = _holdings(spec)
    view = record_view(net) if spec.record else None
    ids = id_terms(len(table.id_text), exact=spec.terms.matches_ids)
    agreed = {**spec.terms.agreed(), **ids, "resume": spec.resume, "init": spec.init and spec.init.run_id}
    agreed["the search"] = _digest([terms.agreed() for terms in spec.candidates])
    with open_party(net, party, "train", agreed, folder=spec.folder, exclusive=True) as opened:
        start, workers = _start(net, spec, holdings), opened.workers
        session = TrainingSession(net, spec, workers, table, start, seconds, earlier=_earlier(spec, start))
        del table  # a family may free it once its features are prepared
        try:
            part, is_new = _part(session, _fit(family, session)), True
        except AlreadyFinishedError:
            assert isinstance(session.earlier, PartyModel)
            # Checkpoints or staged parts are left if it was stopped while saving.
            part, is_new = session.earlier, bool(holdings.checkpoints or holdings.staged)
            net.notify(Notice(f"The run in {spec.folder} has finished already. Nothing was trained again."))
        with net.phase("finish"):
            _save(net, part, spec.folder if is_new else None)
        if spec.folder:
            write_links(spec.folder, session.links)
            Checkpoints.of_party(spec.folder).clear()
    return Outcome(
        part, net.bytes_sent, view, session.kept | ({"trials": session.trials} if any(session.trials) else {})
    )


def _digest(candidates: list[dict[str, object]]) -> str | None:
    return (
        derive("search", json.dumps(candidates, sort_keys=True).encode()).hex()[:12] if candidates else None
    )


def _fit(family: Family, session: TrainingSession) -> Fitted:
    """The run whose model is kept, with any search before it and any folds after it."""
    spec, details = session.spec, session.details
    trials = Trials(family, session, session.table) if count_runs(spec.terms) > 1 else None
    if trials and spec.candidates:
        division = divided_rows(session)
        if not (len(division.validation) or spec.terms.folds):
            raise InputError(
                "A search compares on validation rows. Set validation_fraction above 0, or folds."
            )
        with session.stage("search"):
            best, results = trials.search(division)
        session.spec, details["search"] = (
            replace(spec, terms=spec.candidates[best]),
            {"best": best, "metrics": results},
        )
    fitted = family.train(session)
    if session.last_epoch:
        details["stopped_after"] = session.last_epoch
        session.facts += disclose_stop(session.last_epoch)
    if trials and spec.terms.folds:
        with session.stage("cross_validation"):
            details["cross_validation"] = trials.cross_validate(fitted, session.spec.terms)
    session.facts += trials.further_facts(fitted.disclosure) if trials else []
    return replace(fitted, details=fitted.details | details)


def _stored_model(session: TrainingSession, fitted: Fitted) -> dict[str, object]:
    """The family's own, and what any model keeps to be calibrated and to be compared with later rows."""
    model = fitted.model | ({"column_reference": session.reference} if session.reference else {})
    if fitted.validation:
        model["score_reference"] = score_reference(fitted.validation[0])
        if session.spec.terms.calibration:
            model["calibration"] = schemas.CALIBRATION.dump(Calibration.fit(*fitted.validation))
    elif session.spec.terms.calibration and fitted.target:
        raise InputError("This run kept no validation scores for calibration. Remove it, and use calibrate.")
    return model


def _save(net: Network, part: PartyModel, folder: Path | None) -> None:
    """The old model goes only once every party holds its new part."""
    if folder is None:
        return barrier(net)
    stage_part(part, folder)
    barrier(net, partial(commit_part, part, folder))


def _earlier(spec: TrainSpec, start: Start) -> Checkpoint | PartyModel | None:
    if spec.folder and start.finished:
        return load_part(spec.folder, start.run_id)
    if spec.folder and start.step:
        return Checkpoints.of_party(spec.folder).load(start.run_id, start.step)
    return None


def _holdings(spec: TrainSpec) -> Holdings:
    if not (spec.folder and spec.resume):
        _refuse_to_replace(spec)
        return Holdings()
    checkpoints, finished = Checkpoints.of_party(spec.folder).held(), None
    try:
        finished = load_part(spec.folder).run_id if holds_model(spec.folder) else None
    except InputError:
        if not checkpoints:  # with them, the damaged model is being replaced
            raise
    return Holdings(tuple(checkpoints), finished, tuple(staged_runs(spec.folder)))


def _refuse_to_replace(spec: TrainSpec) -> None:
    if spec.folder and holds_model(spec.folder) and not spec.overwrite:
        raise InputError(
            f"{spec.folder} holds a finished model. Choose another folder, or replace it with --overwrite "
            "(overwrite=True in Python)."
        )


def _start(net: Network, spec: TrainSpec, holdings: Holdings) -> Start:
    with net.phase("handshake"):
        start = agree_start(net, holdings)
        if not (start.step or start.finished):
            _refuse_to_replace(spec)
            if spec.resume:
                net.notify(
                    Notice("No checkpoint is held by every party, so training starts from the beginning.")
                )
            elif spec.folder and not spec.overwrite and Checkpoints.of_party(spec.folder).held():
                text = (
                    "holds an unfinished run, which this one replaces. To keep it, stop now and use --resume."
                )
                net.notify(Notice(f"{spec.folder} {text}"))
        call_dealer(net, count_runs(spec.terms) * (spec.terms.level.on_shares and not start.finished))
    return start


def _part(session: TrainingSession, fitted: Fitted) -> PartyModel:
    net, party, terms = session.net, session.spec.party, session.spec.terms
    report = {
        "level": terms.level.name,
        "model": terms.model,
        "backend": backend(),
        "epochs": len(fitted.history),
        "rows": fitted.rows,
        "metrics": fitted.metrics,
        "baseline": fitted.baseline,
        "seconds": session.seconds,
        "bytes_sent": {net.name: net.bytes_sent},
        "rounds": net.rounds,
        **fitted.details,
        "history": fitted.history,
    }
    return PartyModel(
        name=net.name,
        roster=net.roster,
        run_id=session.start.run_id,
        terms={key: term for key, term in to_json(terms).items() if term or key not in ("loss", "metrics")},
        reading=party.spec.to_json(),
        match_columns=list(party.match_columns),
        data_hash=session.data_hash,
        preprocessor=fitted.preprocessor.to_json(),
        target=fitted.target.to_json() if fitted.target else None,
        model=_without_nan(_stored_model(session, fitted)),
        report=_without_nan(report),
        disclosure=fitted.disclosure.extended([*session.facts, *disclose_init(session.spec)]),
        tensors=fitted.tensors,
    )


def _without_nan(value: Any) -> Any:
    """JSON has no NaN; a metric that is undefined becomes null."""
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
