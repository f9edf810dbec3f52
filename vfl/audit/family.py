"""Which attacks suit a kind of model, so that `vfl audit` and `vfl bench levels` work for it."""

from typing import Protocol

from parties.errors import InputError
from vfl.audit import any_model, members, networks, trees
from vfl.audit.trial import Examined, Trial
from vfl.compat.families import registered_audit
from vfl.estimators import MODELS
from vfl.estimators.base import Estimator
from vfl.runtime.family import ScoresJointly


class Family(Protocol):
    """The audit of one kind of model: a module with these names.

    It need not run a user's own attacks (`Trial.own`). Those that it leaves get the recorded messages.
    """

    ATTACKS: tuple[str, ...]  # the names that can be asked for

    def examine(self, trial: Trial) -> Examined: ...


FAMILIES: dict[str, Family] = {"split": networks, "agg": networks, "boost": trees}


def attacks_of(family: Family) -> tuple[str, ...]:
    """Its own, and the one that suits any model."""
    return (*family.ATTACKS, members.MEMBERSHIP.name)


def family_of(estimator: Estimator) -> Family:
    """The model's own attacks; or those of the model that is trained alike; or those that suit any."""
    trains = estimator.load_family()
    alike = (kind.model for kind in MODELS.built_in if kind.load_family == estimator.load_family)
    for name in (estimator.model, *alike):
        if name in FAMILIES:
            family: Family = registered_audit(FAMILIES[name])
            return family
    if not isinstance(trains, ScoresJointly):
        raise InputError(
            f'model = "{estimator.model}" cannot be audited: the attacks are for parties that hold different '
            f"columns of the same rows. Use one of: {', '.join(FAMILIES)}."
        )
    return any_model
