"""One job at every level: its quality, its cost and what it leaks."""

import copy
import dataclasses
import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from parties.errors import DivergedError, InputError, suggest
from parties.party import ActiveParty, Dealer, Holder, Party, PassiveParty
from parties.runners.local import LocalRunner
from vfl.audit import Audit, Scope, examine
from vfl.audit.attack import AttackError
from vfl.audit.family import Family, attacks_of, family_of
from vfl.audit.report.page import page
from vfl.defenses import Defense, resolve
from vfl.estimators.base import Estimator
from vfl.estimators.networks import SplitVFL
from vfl.plan.level import Level, built_in_levels, levels_where
from vfl.review.pages import check_folder, write_report


@dataclass(frozen=True)
class Comparison:
    levels: list[str]
    audits: list[Audit]
    refused: dict[str, str]  # why each of the other levels cannot run the job
    changes: list[str] = dataclasses.field(default_factory=list)  # to the job, that a level needed

    def frame(self) -> pd.DataFrame:
        """A row for each level that ran. `attrs["refused"]` has the others."""
        frame = pd.DataFrame(
            {"level": audit.name, **audit.summary(), "notes": " ".join(audit.notes)} for audit in self.audits
        )
        frame.attrs["refused"] = self.refused
        return frame

    def save(self, folder: str | os.PathLike[str], job: str) -> str:
        """Writes levels.html and levels.json, for a job of this name. Returns a sentence that says so."""
        text = page("What each level costs, and what it leaks", job, self.audits, self.refused)
        return write_report(Path(folder), "levels", self.to_json(), text)

    def to_json(self) -> dict[str, object]:
        found = {audit.name: audit.to_json() for audit in self.audits}
        return {
            "levels": [
                found.get(name) or {"level": name, "refused": self.refused[name]} for name in self.levels
            ]
        }


def compare(
    estimator: Estimator | None = None,
    parties: Iterable[Party] = (),
    levels: Sequence[str] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    **scope: Any,
) -> pd.DataFrame:
    """A row for each level. With no estimator it runs the bundled job. Keywords: `vfl.audit.Scope`.

    Whatever a level cannot take, such as a defence, is turned off there, with a warning and a note.
    `attrs["refused"]` says why any level cannot run the model. The page and the JSON go to the folder `out`.
    """
    if estimator is None:
        estimator, parties = bundled()
    if out is not None:
        check_folder(Path(out))
    comparison = examine_levels(estimator, parties, levels, **scope)
    if out is not None:
        comparison.save(out, type(estimator).__name__)
    for change in comparison.changes:
        warnings.warn(change, stacklevel=2)
    return comparison.frame()


def examine_levels(
    estimator: Estimator,
    parties: Iterable[Party],
    levels: Sequence[str] | None = None,
    announce: Callable[[str], None] = lambda level: None,
    **scope: Any,
) -> Comparison:
    family, parties = family_of(estimator), list(parties)
    Scope(**scope).check(attacks_of(family))
    own = estimator.terms().level.name
    known = list(dict.fromkeys([*built_in_levels(), own]))
    result = Comparison(_chosen(known, levels), [], {})
    faults: list[str] = []
    for name in result.levels:
        announce(name)
        try:
            model, taking_part, notes = _at_level(estimator, parties, name)
            _check_declared(family, name, own)
            audit = _examine(model, taking_part, **scope)
        except AttackError:
            raise
        except InputError as error:
            if not (result.audits or isinstance(error, _UnfitError | DivergedError)):
                if str(error) in faults:
                    raise  # two levels agree, so it is the data
                faults.append(str(error))
            result.refused[name] = str(error)
        else:
            result.audits.append(dataclasses.replace(audit, notes=notes + audit.notes))
            result.changes.extend(f"{name}: {note}" for note in notes)
    if not result.audits:
        raise InputError([*faults, *result.refused.values()][0])
    return result


class _UnfitError(InputError):
    """The level cannot run the job, whatever the data."""


def _check_declared(family: Family, name: str, own: str) -> None:
    """An audit that was written for release 0.1.0 lists its levels, and may rely on that."""
    is_ours = getattr(family, "__name__", "").startswith("vfl.")
    if not is_ours and name not in (own, *getattr(family, "LEVELS", [name])):
        raise _UnfitError(f"The audit of this model does not list {name} among its LEVELS.")


def _examine(estimator: Estimator, parties: list[Party], **scope: Any) -> Audit:
    """What a level refuses only as too risky is run all the same, to measure the harm."""
    try:
        _check(estimator, parties)
        return examine(estimator, parties, **scope)
    except InputError as error:
        if "allow_small_batches" not in str(error) or estimator.get_params().get("allow_small_batches", True):
            raise
        note = f"It ran with allow_small_batches, since `vfl train` refuses it: {error}"
    audit = _examine(estimator.set_params(allow_small_batches=True), parties, **scope)
    return dataclasses.replace(audit, notes=[note, *audit.notes])


def _chosen(known: Sequence[str], asked: Sequence[str] | None) -> list[str]:
    spelt = {name.casefold(): name for name in known}
    names = list(known) if asked is None else asked.split(",") if isinstance(asked, str) else list(asked)
    for name in names or [""]:
        if name.strip().casefold() not in spelt:
            raise InputError(f'There is no level "{name}" to compare. {suggest(name, known)}')
    return list(dict.fromkeys(spelt[name.strip().casefold()] for name in names))


def _at_level(
    estimator: Estimator, parties: list[Party], name: str
) -> tuple[Estimator, list[Party], list[str]]:
    """The job as that level can take it, and a note for each thing that had to change."""
    level, settings, notes = _level(estimator.terms().level, name), estimator.get_params(), []
    if level.on_shares and settings.get("early_stopping"):
        settings["early_stopping"] = False
        notes.append("Early stopping is off, since this level opens no loss.")
    taking_part: list[Party] = []
    for party in (party for party in parties if isinstance(party, Holder)):
        kept, defenses = copy.copy(party), resolve(party.defenses)
        kept.defenses = tuple(each for each in defenses if _stays(each, party.role, level))
        notes += [
            f'The defence {d.kind} of "{party.name}" is off, since this level does not take it.'
            for d in defenses
            if d not in kept.defenses
        ]
        taking_part.append(kept)
    if level.on_shares:
        taking_part = with_dealer_if_needed([*taking_part, *(p for p in parties if isinstance(p, Dealer))])
    return type(estimator)(**settings | {"level": level}), taking_part, notes


def with_dealer_if_needed(parties: list[Party]) -> list[Party]:
    """On shares, more than two parties with data need a dealer."""
    if len(parties) <= 2 or any(isinstance(party, Dealer) for party in parties):
        return parties
    names = {party.name.casefold() for party in parties}
    spare = next(n for count in range(len(names) + 1) if (n := f"dealer{count or ''}") not in names)
    return [*parties, Dealer(spare)]


def _stays(defense: Defense, role: str, level: Level) -> bool:
    """One that is on the wrong party stays too, so that training says so."""
    return defense.acts_at(role, level) or not levels_where(lambda other: defense.acts_at(role, other))


def _level(own: Level, name: str) -> Level:
    """It keeps those of the job's own options that it has too, unless they would make it another level."""
    level = own if name == own.name else built_in_levels()[name]
    for option in vars(own).keys() & vars(level).keys():
        if (changed := dataclasses.replace(level, **{option: vars(own)[option]})).name == name:
            level = changed
    return level


def _check(estimator: Estimator, parties: list[Party]) -> None:
    """Asks the model whether it can run at its level."""
    roster = LocalRunner().roster({party.name: party.role for party in parties})
    try:
        terms = estimator.terms()
        for party in (party for party in parties if isinstance(party, Holder)):
            estimator.load_family().check(terms, roster, party, estimator.modules_for(party.name, roster))
    except InputError as error:
        raise _UnfitError(str(error)) from None


def bundled(rows: int = 6000) -> tuple[Estimator, list[Party]]:
    """A made-up bank and telco. Some customers default, by a noisy rule in the columns of both."""
    random = np.random.default_rng(0)
    habits = random.normal(size=(rows, 6))
    bank = random.normal(size=(rows, 3)) + 0.3 * habits[:, :3]
    telco = habits @ random.normal(size=(6, 8)) / 2.5 + 0.2 * random.normal(size=(rows, 8))
    risk = (
        0.8 * bank[:, 0]
        - 0.5 * bank[:, 1]
        + habits[:, 3]
        + 0.6 * habits[:, 4] * bank[:, 2]
        + abs(habits[:, 5])
    )
    ids = {"id": [f"C{row:05d}" for row in range(rows)]}
    labels = {"default": (risk + random.logistic(size=rows) > 2.9).astype(int)}
    usage = ["calls", "texts", "data", "roaming", "top_ups", "late_bills", "tenure", "devices"]
    first = pd.DataFrame(ids | dict(zip(["debt", "income", "age"], bank.T, strict=True)) | labels)
    second = pd.DataFrame(ids | dict(zip(usage, telco.T, strict=True)))
    parties: list[Party] = [
        ActiveParty("bank", first, id_column="id", label_column="default"),
        PassiveParty("telco", second, id_column="id"),
    ]
    return SplitVFL(head=(16,), embedding_size=4), parties
