"""The audit of splitVFL and aggVFL: see `vfl.audit.family`."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from parties.party import ActiveParty, Holder
from parties.runners import Threads
from vfl.audit.attack import Attack, guesses_of, heading, on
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
from vfl.audit.findings import Finding
from vfl.audit.knowledge import Guess, Knowledge, Known, Rows
from vfl.audit.recording import Recorder, Recording
from vfl.audit.scoring import FeatureCase, LabelCase, read_rows
from vfl.audit.trial import Examined, Trial
from vfl.audit.untouched import describe
from vfl.audit.view import AttackerView
from vfl.estimators.base import Estimator
from vfl.plan.level import Level
from vfl.plan.terms import NetworkTerms
from vfl.runtime.objective import unusual_objective

BUILT_IN = (
    direct.Reading(),
    direct.Sign(),
    direct.Norm(),
    direct.Direction(),
    batch.LeastSquares(),
    batch.GradientMatching(),
    STAND_IN := stand_in.StandInHead(),
    completion.ModelCompletion(),
    inversion.Inversion(),
    trajectory.WeightTrajectory(),
    predictions.EquationSolving(),
    predictions.Generative(),
    kinks.GradientDifferences(),
    backdoor.Backdoor(),
)
ATTACKS = tuple(attack.name for attack in BUILT_IN)


def examine(trial: Trial) -> Examined:
    methods, attacks = cast(NetworkTerms, trial.estimator.terms()).methods, trial.attacks(BUILT_IN)
    roster = trial.runner.roster({party.name: party.role for party in trial.parties})
    backdoors = [attack for attack in attacks if isinstance(attack, backdoor.Backdoor)]
    can_mark = roster.passives[0] not in _untouched(trial)
    probes = [backdoor.planting(attack, roster.passives[0]) for attack in backdoors if can_mark]
    model = trial.fit(methods=[*methods, Recorder(rows=trial.rows), *probes])
    recordings: dict[str, Recording] = {name: kept.pop("recording") for name, kept in model.kept_.items()}
    active, passives = recordings[roster.active], [recordings[name] for name in roster.passives]
    # Under the masked sum the active party sees one bottom, as wide as all the passive parties' together.
    joint = cast(NetworkTerms, model.terms_).masks_embeddings(roster)
    findings = []
    for name, passive in zip(roster.passives, passives, strict=True):
        folds = [kept["recording"] for kept in model.kept_[name].get("trials", ())]
        findings += attack_labels(passive.view, active, trial.knowledge, attacks, folds)
    for passive in (passive for passive in passives if passive.columns):
        features = sum(len(each.columns) for each in (passives if joint else [passive]))
        findings += attack_features(active.view, passive, features, trial.knowledge, attacks)
    for passive in passives if active.columns else []:
        findings += attack_features(passive.view, active, len(active.columns), trial.knowledge, attacks)
    for attack in on("embeddings", attacks):
        findings += attack_rows(attack, active.view, [passive.view for passive in passives])
    findings += [_backdoor(attack, trial, model, passives[0].view, active) for attack in backdoors]
    notes = [
        f'"{f.attacker}" read the embeddings of {f.rows:,} single rows of "{f.victim}", at R² {f.score:.2f}.'
        for f in findings
        if f.attack.secret == "embeddings" and f.rows
    ]
    notes += _left_out(trial, model, recordings, backdoors)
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
    return LabelCase(
        attacker.name, victim.view.name, attacker.x, victim.labels, classes, knowledge, attacker.held
    )


def attack_labels(
    attacker: AttackerView,
    victim: Recording,
    knowledge: Knowledge,
    attacks: Sequence[Attack],
    folds: Sequence[Recording] = (),
) -> list[Finding]:
    if not (attacks := on("labels", attacks)):
        return []
    case = label_case(attacker, victim, knowledge)
    evidence = case.evidence(attacks, attacker)
    if folds and (guesses := evidence.get(STAND_IN)):
        guesses += _over_folds(guesses, folds, victim.common, case.known)
    return case.findings(evidence)


def _over_folds(guesses: list[Guess], folds: Sequence[Recording], common: Rows, known: Known) -> list[Guess]:
    """The stand-in's last guesses, averaged with those from each fold that trained on the row."""
    sums, counts = np.array(guesses[-2:]), np.ones((len(common), 1))
    for fold in folds:
        _, places, own = np.intersect1d(common, fold.common, return_indices=True)
        told = known.within(places)
        if len(told) and (found := STAND_IN.from_start(fold.view, Known(own[told.rows], told.values))):
            sums[:, places] += np.array(found[-2:])[:, own]
            counts[places] += 1
    return list(sums / counts)


def attack_features(
    attacker: AttackerView,
    victim: Recording,
    features: int,
    knowledge: Knowledge,
    attacks: Sequence[Attack],
) -> list[Finding]:
    """Training rows are attacked through their messages, and validation rows through their predictions."""
    if not (attacks := on("features", attacks)):
        return []
    truth = np.concatenate([victim.view.x, victim.view.x_validation])
    training, validation = np.split(np.arange(len(truth)), [len(victim.view.x)])
    batches = [
        *victim.batches,
        *np.array_split(validation, max(1, len(validation) // len(victim.batches[0]))),
    ]
    held = attacker.held if victim.view.held is None else victim.view.held  # the active party holds all
    batches = batches if held is None else [rows[held[rows]] for rows in batches]
    granted = np.concatenate([knowledge.granted(rows, features) for rows in batches])
    own = np.concatenate([attacker.x, attacker.x_validation])
    case = FeatureCase(attacker.name, victim.view.name, own, truth, victim.columns, granted, held)
    evidence = case.evidence((each for each in attacks if each.rows == "training"), attacker, training)
    findings = case.findings(evidence, training)
    if victim.labels is None:
        evidence = case.evidence(
            (each for each in attacks if each.rows == "validation"), attacker, validation
        )
        findings += case.findings(evidence, validation, with_floor=False)
    return findings


def attack_rows(attack: Attack, attacker: AttackerView, victims: list[AttackerView]) -> list[Finding]:
    """Single rows' embeddings under the final weights, side by side or as their sum."""
    names = [(heading(attack), attacker.name, victim.name) for victim in victims]
    truths = [h for victim in victims if (h := completion.embed(victim, victim.inputs)) is not None]
    widths, count = [h.shape[1] for h in truths], len(attacker.inputs)
    nothing = Known(np.arange(0), np.empty((0, sum(widths))), victims[0].name if len(victims) == 1 else "")
    columns = {sum(widths), *(widths if len(set(widths)) == 1 else ())}
    if not (guesses := guesses_of(attack, attacker, nothing, count, columns) if truths else []):
        return [Finding(*each, None, None, 0) for each in names]

    def scored(guess: Guess) -> list[Finding]:
        if guess.shape[1] == widths[0]:
            return [read_rows(*each, guess, np.sum(truths, axis=0)) for each in names]
        parts = np.hsplit(guess, np.cumsum(widths[:-1]))
        return [read_rows(*each, part, h) for each, part, h in zip(names, parts, truths, strict=True)]

    return max(map(scored, guesses), key=lambda found: sum(finding.score or 0 for finding in found))


def _can_aim(attacker: AttackerView) -> bool:
    return attacker.shapes.task in ("binary", "multiclass", "regression")


def _backdoor(
    attack: backdoor.Backdoor, trial: Trial, honest: Estimator, attacker: AttackerView, victim: Recording
) -> Finding:
    """Trains again, with the attacker cheating. The floor is the same trigger on the honest model."""
    name, known = victim.view.name, label_case(attacker, victim, trial.knowledge).known
    is_marked = attack.name in honest.kept_[name].get("marked", ())
    if not (len(known) and is_marked and _can_aim(attacker)) or victim.validation_labels is None:
        return Finding(heading(attack), attacker.name, name, None, None, 0)
    aim = backdoor.Aim.choose(attacker.shapes.loss, known)
    cheat = backdoor.planting(attack, attacker.name, aim.seats(known))
    # Its cost is not measured, so it needs no processes, which are slow to start.
    changes: dict[str, Any] = {"baseline": False} | ({"folds": None} if honest.terms_.folds else {})
    methods = [*cast(NetworkTerms, trial.estimator.terms()).methods, cheat]
    poisoned = dataclasses.replace(trial, runner=Threads()).fit(methods=methods, **changes)
    (score, rows), (floor, _) = (
        aim.success(model.kept_[name]["marked"][attack.name][: trial.rows], victim.validation_labels)
        for model in (poisoned, honest)
    )
    return Finding(heading(attack), attacker.name, name, score, floor, rows)


def _left_out(
    trial: Trial, model: Estimator, recordings: Mapping[str, Recording], backdoors: Sequence[Attack]
) -> list[str]:
    """What the audit could not try on this job's loss and inputs."""
    roster, untouched, notes = model.roster_, _untouched(trial), []
    for attack in backdoors:
        start = f'The attack "{attack.name}" was not tried:'
        if not _can_aim(recordings[roster.active].view):
            notes.append(f"{start} it aims at one class, or at a high value of a plain number.")
        elif roster.passives[0] in untouched:
            notes.append(f'{start} it marks prepared features, and "{roster.passives[0]}" has none.')
    (holder,) = (party for party in trial.parties if isinstance(party, ActiveParty))
    if (what := unusual_objective(model.terms_, holder)) and model.terms_.level.encrypts_gradients:
        notes.append(
            f"Gradient matching and the stand-in head model the usual loss of one label, and not {what}. "
            "Their scores may be too low."
        )
    return notes + [describe(name, len(recordings[name].columns)) for name in untouched]


def _untouched(trial: Trial) -> list[str]:
    return [party.name for party in trial.parties if isinstance(party, Holder) and not party.preprocess]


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
