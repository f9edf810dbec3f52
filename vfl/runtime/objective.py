"""Where a loss can run, the target that it gives, and what it adds to a disclosure."""

from parties.data import Table, Target
from parties.data.vectors import Rows
from parties.errors import InputError
from parties.net import Roster
from parties.party import Holder
from vfl.objectives.decisions import check_threshold
from vfl.objectives.targets import fit_target, with_function, with_metrics
from vfl.plan.disclosure import Fact, limits, passives_learn
from vfl.plan.level import Level, built_in_levels, levels_where
from vfl.plan.losses import Cox, Function, LossOption, Poisson, Quantile, Tweedie
from vfl.plan.options import to_json
from vfl.plan.terms import Terms

_SOFT_METHODS = ("semi_supervised", "distill", "transfer")  # they learn from probabilities or means
NO_CALIBRATION = "Calibration is for one label of classes, and this model has a list of labels. Leave it out."


def unusual_objective(terms: Terms, party: Holder) -> str | None:
    """In words, for an error; None for the usual loss of one label."""
    if isinstance(terms.loss, Function):
        return "your own loss"
    if isinstance(terms.loss, LossOption):
        return f"the loss {terms.loss.kind}"
    return "a list of labels" if party.has_many_labels else None


def check_loss(terms: Terms, roster: Roster, party: Holder) -> None:
    """Before any message. Only the active party's loss counts."""
    if party.name != roster.active:
        return
    loss, spec, level = terms.loss, party.spec, terms.level
    if spec.exposure_column is not None and not isinstance(loss, Poisson | Tweedie):
        raise InputError('exposure_column goes with loss = "poisson" or "tweedie". Set one, or remove it.')
    if (spec.event_column is not None) != isinstance(loss, Cox):
        raise InputError(
            'loss = "cox" and event_column go together: the label is a time, '
            "and that column says whether the "
            "event came then. Set both, or neither."
        )
    for key, own in {"loss": loss, **{f'metric "{k}"': v for k, v in terms.metrics.items()}}.items():
        if isinstance(own, Function) and own.code is None:
            raise InputError(
                f"The {key} is the function {own.name}, and a file holds no code. Pass it again."
            )
    if (what := unusual_objective(terms, party)) is None or not terms.trains:
        return

    def runs_at(level: Level) -> bool:
        # Partners that work out their own gradients are told the loss, and code is never sent.
        return level.sends_gradients if isinstance(loss, Function) else level.shows_embeddings

    if not runs_at(level) or level.name not in built_in_levels():
        raise InputError(
            f"{what.capitalize()} does not run at {level.name}. "
            f"Use one of {', '.join(levels_where(runs_at))}."
        )
    for method in getattr(terms, "methods", ()):
        if method.kind == "select_features" and party.has_many_labels:
            raise InputError("The method select_features ranks columns by one label. Remove it, or name one.")
        if method.kind in _SOFT_METHODS:
            raise InputError(f"The method {method.kind} does not go with {what}. Remove one.")


def target_of(terms: Terms, table: Table, rows: Rows, earlier: Target | None = None) -> Target:
    """From the labelled `rows`, with the user's own functions."""
    loss = to_json(terms.loss) if isinstance(terms.loss, LossOption) else None
    target = fit_target(table, rows, terms.task, loss, earlier)
    check_threshold(terms.threshold, 2 if target.names else len(target.classes))
    if terms.calibration and not target.classes:
        raise InputError(
            NO_CALIBRATION
            if target.names
            else "calibration is for probabilities, and this label is a number. Remove it."
        )
    if isinstance(terms.loss, Function) and terms.loss.code:
        target = with_function(target, terms.loss.code, target.encode(table, rows))
    return with_metrics(target, {name: own.code for name, own in terms.metrics.items() if own.code})


def disclose_loss(terms: Terms, roster: Roster) -> list[Fact]:
    """A loss changes nothing of what the active party learns."""
    if not isinstance(loss := terms.loss, LossOption):
        return []
    learned = (
        "The loss and its options, and with each label its exposure or event."
        if terms.level.shows_labels
        else "Not the loss or its options, though a network's kind of task tells rates and survival times "
        "from other numbers, and gradients that it sees can tell the rest."
    )
    caveats = []
    if isinstance(loss, Cox):
        caveats.append(
            "Under the loss cox, a row's gradient depends on the times, events and scores of all rows of its "
            "batch, or in trees of all training rows. Gradients in the clear give away each event, by their "
            "sign, and the order of the times. Their sums are equations in both. One row's label thus shows "
            "in other rows' gradients too, so noise on each row gives no ε."
        )
    elif isinstance(loss, Poisson | Tweedie):
        caveats.append(
            "A row's gradient holds its exposure as well as its label. Rows with a label above 0, "
            "where those "
            "are few, stand out as a rare class does; and so does a very large label or exposure."
        )
    elif isinstance(loss, Quantile):
        caveats.append(
            "Under the loss quantile, a row's gradient tells on which side of the prediction its label lies. "
            "Epochs together narrow the label down."
        )
    elif isinstance(loss, Function):
        caveats.append(
            "What is said of gradients, and any ε, takes each value of your own loss to depend on that row "
            "alone. If it compares rows, one row's label shows in the gradients of others too."
        )
    return passives_learn(roster, learned) + limits(*caveats)
