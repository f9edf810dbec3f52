"""The audit of splitVFL and aggVFL: see `vfl.audit.family`."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from parties.runners import Threads
from vfl.audit.attacks import (
    backdoor,
    batch,
    completion,
    direct,
    inversion,
    kinks,
    predictions,
    stand_in,
    trajectory,
)
from vfl.audit.findings import Attack, Finding
from vfl.audit.knowledge import Guess, Knowledge, Known, Rows
from vfl.audit.recording import Recorder, Recording
from vfl.audit.scoring import FeatureCase, LabelCase, read_rows
from vfl.audit.trial import Examined, Trial
from vfl.audit.view import AttackerView
from vfl.estimators.base import Estimator
from vfl.plan.level import Level, built_in_levels
from vfl.plan.terms import NetworkTerms

Attacks = Mapping[Attack, Callable[[AttackerView, Known], list[Guess]]]

ON_LABELS: Attacks = {
    direct.READING: partial(direct.on_messages, direct.by_value),
    direct.SIGN: partial(direct.on_messages, direct.by_sign),
    direct.NORM: direct.norm,
    direct.DIRECTION: partial(direct.on_messages, direct.by_direction),
    batch.LEAST_SQUARES: batch.least_squares,
    batch.MATCHING: batch.gradient_matching,
    stand_in.STAND_IN: stand_in.stand_in_head,
    completion.COMPLETION: completion.completion,
}
ON_EMBEDDINGS: Attacks = {
    inversion.INVERSION: inversion.inversion,
    trajectory.TRAJECTORY: trajectory.trajectory,
}
ON_PREDICTIONS: Attacks = {
    predictions.SOLVING: predictions.equation_solving,
    predictions.GENERATIVE: predictions.generative,
}

LEVELS = tuple(built_in_levels())
ATTACKS = tuple(
    attack.name
    for attack in (*ON_LABELS, *ON_EMBEDDINGS, *ON_PREDICTIONS, kinks.DIFFERENCES, backdoor.BACKDOOR)
)


def examine(trial: Trial) -> Examined:
    methods = cast(NetworkTerms, trial.estimator.terms()).methods
    roster = trial.runner.roster({party.name: party.role for party in trial.parties})
    probe = [backdoor.Backdoor(attacker=roster.passives[0])] if trial.wanted(backdoor.BACKDOOR.name) else []
    model = trial.fit(methods=[*methods, Recorder(rows=trial.rows), *probe])
    recordings: dict[str, Recording] = {name: kept.pop("recording") for name, kept in model.kept_.items()}
    active, passives = recordings[roster.active], [recordings[name] for name in roster.passives]
    # Under the masked sum the active party sees one bottom, as wide as all the passive parties' together.
    joint = cast(NetworkTerms, model.terms_).masks_embeddings(roster)
    findings = []
    for name, passive in zip(roster.passives, passives, strict=True):
        folds = [kept["recording"] for kept in model.kept_[name].get("trials", ())]
        findings += attack_labels(passive.view, active, trial.knowledge, trial.wanted, folds)
    for passive in passives:
        features = sum(len(each.columns) for each in (passives if joint else [passive]))
        findings += attack_features(active.view, passive, features, trial.knowledge, trial.wanted)
    for passive in passives if active.columns else []:
        findings += attack_features(passive.view, active, len(active.columns), trial.knowledge, trial.wanted)
    if trial.wanted(kinks.DIFFERENCES.name):
        findings += attack_rows(active.view, [passive.view for passive in passives])
    if probe:
        findings.append(_backdoor(trial, model, passives[0].view, active))
    notes = [
        f'"{f.attacker}" read the embeddings of {f.rows:,} single rows of "{f.victim}", at R² {f.score:.2f}.'
        for f in findings
        if f.attack == kinks.DIFFERENCES and f.rows
    ]
    return Examined(model, findings, notes + _notes(model, recordings), _sees(model.terms_.level))


def _sees(level: Level) -> tuple[str, str]:
    """In a few words: what a passive party sees, and the active one."""
    if level.shows_labels:
        passive = "The labels, the top of the model, and the others' embeddings"
    elif level.shows_gradients:
        passive = "Each row's gradient: how the model erred on it"
    elif level.gradient_receivers:
        passive = "Its own gradient, summed over a batch of rows"
    elif level.opens_final_weights:
        return "Its own final weights", "Its own final weights, and the predictions"
    else:
        passive = "Only the common IDs and the model's shape"
    if level.shows_embeddings:
        return passive, "Each row's embedding: the partner's summary of its columns"
    return passive, "The same, and the predictions"


def label_case(attacker: AttackerView, victim: Recording, knowledge: Knowledge) -> LabelCase:
    assert victim.labels is not None
    classes = attacker.shapes.loss.classes
    return LabelCase(attacker.name, victim.view.name, attacker.x, victim.labels, classes, knowledge)


def attack_labels(
    attacker: AttackerView,
    victim: Recording,
    knowledge: Knowledge,
    wanted: Callable[[str], bool],
    folds: Sequence[Recording] = (),
) -> list[Finding]:
    if not any(wanted(attack.name) for attack in ON_LABELS):
        return []
    case = label_case(attacker, victim, knowledge)
    evidence = _run(ON_LABELS, wanted, attacker, case.known)
    if folds and (guesses := evidence.get(stand_in.STAND_IN)):
        guesses += _over_folds(guesses, folds, victim.common, case.known)
    return case.findings(evidence)


def _over_folds(guesses: list[Guess], folds: Sequence[Recording], common: Rows, known: Known) -> list[Guess]:
    """The stand-in's last guesses, averaged with those from each fold that trained on the row."""
    sums, counts = np.array(guesses[-2:]), np.ones((len(common), 1))
    for fold in folds:
        _, places, own = np.intersect1d(common, fold.common, return_indices=True)
        told = known.within(places)
        if len(told) and (found := stand_in.stand_in_head(fold.view, Known(own[told.rows], told.values))):
            sums[:, places] += np.array(found[-2:])[:, own]
            counts[places] += 1
    return list(sums / counts)


def attack_features(
    attacker: AttackerView,
    victim: Recording,
    features: int,
    knowledge: Knowledge,
    wanted: Callable[[str], bool],
) -> list[Finding]:
    """Training rows are attacked through their messages, and validation rows through their predictions."""
    if not any(wanted(attack.name) for attack in (*ON_EMBEDDINGS, *ON_PREDICTIONS)):
        return []
    truth = np.concatenate([victim.view.x, victim.view.x_validation])
    training, validation = np.split(np.arange(len(truth)), [len(victim.view.x)])
    batches = [
        *victim.batches,
        *np.array_split(validation, max(1, len(validation) // len(victim.batches[0]))),
    ]
    granted = np.concatenate([knowledge.granted(rows, features) for rows in batches])
    own = np.concatenate([attacker.x, attacker.x_validation])
    case = FeatureCase(attacker.name, victim.view.name, own, truth, victim.columns, granted)
    findings = case.findings(_run(ON_EMBEDDINGS, wanted, attacker, case.known.within(training)), training)
    if victim.labels is None:
        evidence = _run(ON_PREDICTIONS, wanted, attacker, case.known.within(validation))
        findings += case.findings(evidence, validation, with_floor=False)
    return findings


def attack_rows(attacker: AttackerView, victims: list[AttackerView]) -> list[Finding]:
    """Single rows' embeddings, by an active party that is opened gradients and no embedding."""
    names = [(kinks.DIFFERENCES, attacker.name, victim.name) for victim in victims]
    if (guess := kinks.differences(attacker)) is None:
        return [Finding(*each, None, None, 0) for each in names]
    truths = [h for victim in victims if (h := completion.embed(victim, victim.inputs)) is not None]
    if guess.shape[1] == truths[0].shape[1]:  # the head takes their sum
        return [read_rows(*each, guess, np.sum(truths, axis=0)) for each in names]
    parts = np.hsplit(guess, np.cumsum([h.shape[1] for h in truths[:-1]]))
    return [read_rows(*each, part, h) for each, part, h in zip(names, parts, truths, strict=True)]


def _run(
    attacks: Attacks, wanted: Callable[[str], bool], view: AttackerView, known: Known
) -> dict[Attack, list[Guess]]:
    return {attack: function(view, known) for attack, function in attacks.items() if wanted(attack.name)}


def _backdoor(trial: Trial, honest: Estimator, attacker: AttackerView, victim: Recording) -> Finding:
    """Trains again, with the attacker cheating. The floor is the same trigger on the honest model."""
    name, known = victim.view.name, label_case(attacker, victim, trial.knowledge).known
    if not len(known) or "marked" not in honest.kept_[name] or victim.validation_labels is None:
        return Finding(backdoor.BACKDOOR, attacker.name, name, None, None, 0)
    aim = backdoor.Aim.choose(attacker.shapes.loss, known)
    cheat = backdoor.Backdoor(attacker=attacker.name, seats=aim.seats(known))
    # Its cost is not measured, so it needs no processes, which are slow to start.
    changes: dict[str, Any] = {"baseline": False} | ({"folds": None} if honest.terms_.folds else {})
    methods = [*cast(NetworkTerms, trial.estimator.terms()).methods, cheat]
    poisoned = dataclasses.replace(trial, runner=Threads()).fit(methods=methods, **changes)
    (score, rows), (floor, _) = (
        aim.success(model.kept_[name]["marked"][: trial.rows], victim.validation_labels)
        for model in (poisoned, honest)
    )
    return Finding(backdoor.BACKDOOR, attacker.name, name, score, floor, rows)


def _notes(model: Estimator, recordings: Mapping[str, Recording]) -> list[str]:
    level, notes, opaque = model.terms_.level, [], 0
    for name, recording in recordings.items():
        view = recording.view
        if view.unplaced:
            notes.append(
                f'"{name}" received {view.unplaced:,} shares that are not uniformly random, and that the '
                "audit cannot match to rows. Treat them as a leak that the scores leave out."
            )
        elif level.on_shares and view.series:
            notes.append(
                f'"{name}" could read messages about single rows, which {level.name} should never send.'
            )
        elif level.on_shares:
            opaque += view.opaque
        elif not view.series and (name == model.roster_.active or _told_rows(view, level)):
            notes.append(
                f'The audit matched no message of "{name}" to a batch\'s rows, so its scores may be too low.'
            )
    if opaque:
        notes.append(f"{opaque:,} messages could not be told from random noise.")
    return notes


def _told_rows(passive: AttackerView, level: Level) -> bool:
    return level.shows_gradients and any(step.gradients for step in passive.steps)
