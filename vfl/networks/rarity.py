"""The rule for rare values that suits a party of a network.

A rare feature singles its rows out in a gradient or a weight. So rare values are pooled where their owner is
opened one that depends on a partner's secrets, and kept elsewhere.
"""

from dataclasses import replace
from typing import Any

from torch import nn
from torch.nn.parameter import is_lazy

from parties.data import Rarity
from parties.net import Roster
from parties.party import Holder
from vfl.plan.batch_rule import QUIET_ROWS_PER_UNIT
from vfl.plan.terms import Modules, NetworkTerms

_ENOUGH = 5  # rows


def rarity(terms: NetworkTerms, roster: Roster, party: Holder, modules: Modules) -> Rarity:
    rule = _rule(terms, roster, party, modules)
    return replace(rule, keeps_units=True) if terms.converges and party.bottom is None else rule


def _rule(terms: NetworkTerms, roster: Roster, party: Holder, modules: Modules) -> Rarity:
    active, split = party.name == roster.active, not terms.additive
    first = modules.get("head") if active and party.bottom is None else party.bottom
    fixed = _has_fixed_width(first)
    if (share := party.spec.rare_threshold) is not None:
        return Rarity(share, coded=split and not fixed)
    if fixed:  # it was sized for the features that this rule gives
        return Rarity()
    role = "active" if active else "passive"
    if role not in terms.level.gradient_receivers and not terms.level.opens_final_weights:
        return Rarity(enough=_ENOUGH, coded=split, bounded=True)
    if active or party.bottom is not None or terms.methods:  # its equations or rows are not known this early
        return Rarity()
    rows = QUIET_ROWS_PER_UNIT * (terms.embedding_size if split else 1)
    batch = terms.batch_size if terms.level.gradient_receivers else None
    return Rarity(coded=split, bounded=True, rows_per_feature=rows, batch_size=batch)


def _has_fixed_width(given: Any) -> bool:
    """Whether a user's module may expect a certain number of features. One that begins lazily takes any."""
    if not isinstance(given, nn.Module):
        return False
    while type(given) is nn.Sequential and len(given):
        given = given[0]
    return not any(map(is_lazy, given.parameters(recurse=False)))
