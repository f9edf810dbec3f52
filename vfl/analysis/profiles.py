"""`vfl.profile`: the parties' columns, before any training."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from parties.party import Holder, Party
from parties.runners import Program, Runner, Threads
from vfl.estimators.fitted import by_name
from vfl.estimators.progress import watch
from vfl.levels import P4
from vfl.plan.losses import Cox, Poisson
from vfl.plan.terms import alignment_terms

if TYPE_CHECKING:
    from vfl.review.profile import Profile


def profile(
    parties: Iterable[Party],
    *,
    bins: int = 10,
    task: str | None = None,
    align: Any = None,
    id_format: str | None = None,
    allow_small_batches: bool = False,
    runner: Runner | None = None,
    out: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    record: bool = False,
) -> dict[str, Profile]:
    """Aligns, and gives each party that runs here its `Profile`, by name. Each party's `share` limits it.

    Args:
        bins: the most bins of a column, beside one for its missing values.
        task, align, id_format: as for a model.
        allow_small_batches: let partners learn class counts even of very few rows.
        out: each party writes `profile.html`, `profile.json` and a ledger in `out/<party>/`.
        record: keep every message of each party in its profile's `view`.
    """
    from vfl.review.profile import Profile
    from vfl.review.profiling import ProfileTerms, profile_party
    from vfl.runtime.dealer import dealer_program

    matching, ids = alignment_terms(align, id_format)
    own: dict[str, Any] = {"task": task, "allow_small_batches": allow_small_batches}
    terms = ProfileTerms(
        model="profile", level=P4(), validation_fraction=0.0, align=matching, ids=ids, bins=bins, **own
    )
    runner, given = runner or Threads(), by_name(parties)
    roster = runner.roster({name: party.role for name, party in given.items()})
    holders = {name: party for name, party in given.items() if isinstance(party, Holder)}
    programs: dict[str, Program[Any]] = dict.fromkeys(given, partial(dealer_program, "profile", False))
    for name, party in holders.items():
        folder = None if out is None else Path(out, name)
        loss = Cox() if party.spec.event_column else Poisson() if party.spec.exposure_column else None
        own_terms = dataclasses.replace(terms, loss=loss).for_party(name == roster.active)
        programs[name] = partial(profile_party, own_terms, party, folder, record)
    with watch(roster.active if roster.active in given else next(iter(given)), (), progress) as observe:
        outcomes = runner.run(roster, programs, observe)
    profiles = {name: Profile(name, outcomes[name]) for name in holders}
    for name, found in profiles.items() if out is not None else ():
        found.save(Path(out or "", name))
    return profiles
