"""One defence at several strengths: quality against leakage."""

import copy
import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from parties.errors import InputError, suggest
from parties.party import Holder, Party
from vfl.audit.examination import Audit, examine
from vfl.audit.family import family_of
from vfl.defenses import Defense, resolve
from vfl.defenses.chain import DefenseChain
from vfl.estimators.base import Estimator
from vfl.plan.options import OptionTable

MAX_VALUES = 20


def examine_sweep(
    estimator: Estimator,
    parties: Iterable[Party],
    defense: Defense | str | OptionTable,
    values: Sequence[float],
    *,
    owner: str | None = None,
    **scope: Any,
) -> list[Audit]:
    """An audit without the defence, and one for each value of its main parameter.

    Args:
        defense: its other parameters are kept; given only a kind, those that the owner already sets.
        owner: the party that uses it; the active party by default.
    """
    parties, (base,) = list(parties), resolve([defense])
    holders = {party.name: party for party in parties if isinstance(party, Holder)}
    owner = owner or next((name for name, party in holders.items() if party.role == "active"), "")
    if owner not in holders:
        raise InputError(f'There is no party "{owner}" with data to defend. {suggest(owner, holders)}')
    if (dial := base.dial) is None:
        raise InputError(
            f"The defence {base.kind} has no strength to sweep. Set it in the job, and audit that."
        )
    if not 0 < len(values) <= MAX_VALUES:
        raise InputError(f"A sweep takes from 1 to {MAX_VALUES} values of {dial}, not {len(values)}.")
    present = resolve(holders[owner].defenses)
    others = [each for each in present if each.kind != base.kind]
    if isinstance(defense, str):
        base = next((each for each in present if each.kind == base.kind), base)
    steps = {f"{dial} {value:g}": [dataclasses.replace(base, **{dial: value})] for value in values}
    DefenseChain([*others, base]).check(owner, holders[owner].role, estimator.terms().level)
    if scope.get("attacks") is None:  # no defence here is against the backdoor, which doubles the time
        scope["skip"] = [*scope.get("skip", ()), *({"backdoor"} & set(family_of(estimator).ATTACKS))]
    audits = []
    for name, swept in {"none": [], **steps}.items():
        defended = copy.copy(holders[owner])
        defended.defenses = (*others, *swept)
        found = examine(estimator, [defended if party.name == owner else party for party in parties], **scope)
        point = {"party": owner, "kind": base.kind, "value": getattr(swept[0], dial) if swept else None}
        audits.append(
            dataclasses.replace(found, name=name, tagline="", report=found.report | {"sweep": point})
        )
    return audits


def epsilon(audit: Audit) -> float | None:
    """Of the defence that is swept."""
    point = audit.report["sweep"]
    swept = (
        d for d in audit.report["defenses"] if (d["party"], d["kind"]) == (point["party"], point["kind"])
    )
    return next((defense["privacy"]["epsilon"] for defense in swept if defense.get("privacy")), None)


def sweep(
    estimator: Estimator,
    parties: Iterable[Party],
    defense: Defense | str | OptionTable,
    values: Sequence[float],
    **options: Any,
) -> pd.DataFrame:
    """The results of `examine_sweep`, a row for each value. The first is without the defence."""
    return pd.DataFrame(
        {"value": each.report["sweep"]["value"], "epsilon": epsilon(each), **each.summary()}
        for each in examine_sweep(estimator, parties, defense, values, **options)
    )
