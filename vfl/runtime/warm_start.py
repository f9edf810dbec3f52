"""What a run that starts from an earlier model asks of it, and adds to its disclosure."""

from parties.errors import InputError
from parties.net import Roster
from vfl.plan.disclosure import Fact, limits
from vfl.plan.level import LEVELS
from vfl.runtime.session import TrainSpec


def check_init(spec: TrainSpec, roster: Roster) -> None:
    if (init := spec.init) is None:
        return
    terms, before = spec.terms, LEVELS.choose(init.terms["level"])
    if (init.roster.active, init.roster.passives) != (roster.active, roster.passives):
        raise InputError(f"init was trained by {', '.join(init.roster.holders)}. Name the same parties.")
    if init.terms["model"] != terms.model:
        raise InputError(f'init is a model = "{init.terms["model"]}". Train the same kind of model.')
    if before.keeps_weights_shared != terms.level.keeps_weights_shared:
        raise InputError(
            f"init was trained at {before.name}, which keeps its weights in another form than "
            f"{terms.level.name}. Train at {before.name}, or start afresh."
        )
    if not terms.takes_init:
        raise InputError(f'model = "{terms.model}" cannot start from an earlier one. Leave init out.')
    if terms.folds:
        raise InputError("init has seen rows that folds would hold out. Remove one of the two.")
    if init.reading.get("monotone", {}) != spec.party.spec.monotone:
        raise InputError(
            f'The monotone of "{spec.party.name}" is not that of init. Put it back, or start afresh.'
        )
    if (
        before.opens_final_weights or terms.level.opens_final_weights
    ) and "updates" not in spec.party.spec.share:
        raise InputError(
            f"At P3, weights that are known before and after a run give away the update, which speaks "
            f'of the new rows. If "{spec.party.name}" accepts that, add "updates" to its share. Otherwise '
            "start afresh."
        )


def disclose_init(spec: TrainSpec) -> list[Fact]:
    if spec.init is None:
        return []
    return limits(
        f"This run began from the model of run {spec.init.run_id}. "
        "What that run showed adds to what this one "
        "does, and neither the batch rule nor a defence's ε counts it. "
        "A party that holds its weights of both "
        "has their difference, which is a set of equations in this run's rows alone."
    )
