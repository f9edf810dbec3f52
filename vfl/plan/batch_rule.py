"""The batch rule: a batch has many more rows than its gradient gives anyone equations in them.

Every number that a party is opened is an equation in the rows' δ, and so in their labels. The rule sets the
default size of a batch, warns of a smaller one, and refuses one that even a plain linear solver would undo.
"""

import math
from collections.abc import Mapping, Sequence

from parties.errors import InputError
from parties.net import Roster
from vfl.plan.batches import Plan
from vfl.plan.disclosure import Fact, limits
from vfl.plan.shapes import LayerShapes, ModelShapes
from vfl.plan.terms import NetworkTerms

# Rows for each equation: by default; the fewest that get no warning; and the fewest that are not refused.
ROWS_PER_UNIT = 20
QUIET_ROWS_PER_UNIT = 8
LEAST_ROWS_PER_UNIT = 4

# With no features at the active party and a linear head, the first step's sums are a knapsack in the labels.
KNAPSACK_ROWS = 256  # the fewest in a batch; the default is twice as many
KNAPSACK_ROWS_PER_UNIT = 16  # the fewest for each equation
KNAPSACK_BITS = 128  # the least entropy of a batch's labels

_ACCEPT = "or accept the risk with allow_small_batches = true."


def widths(terms: NetworkTerms, roster: Roster, shapes: ModelShapes) -> dict[str, int]:
    """For each party that the rule binds, the equations that a batch gradient gives it.

    A nonlinear head has another slope at each row, so each value of the embedding has equations of its own.
    """
    return _widths(terms, roster, shapes, every_output=not _is_linear(shapes.head))


def plain_widths(terms: NetworkTerms, roster: Roster, shapes: ModelShapes) -> dict[str, int]:
    """Of those equations, the ones that can be solved with no stand-in for the head. Refusals count these."""
    label_only = shapes.bottoms[roster.active].inputs == 0
    return _widths(terms, roster, shapes, every_output=label_only and not _is_linear(shapes.head))


def runs(terms: NetworkTerms, shapes: ModelShapes, counts: Mapping[str, int]) -> int:
    """How many runs give fresh equations in a batch's labels.

    A linear model's folds only repeat them, unless its features follow from each fold's class `counts`.
    """
    is_linear = _is_linear(shapes.head) and all(
        part.is_linear for part in shapes.bottoms.values() if part.layers
    )
    return (1 + terms.searched) * (1 if is_linear and not counts else terms.folds or 1)


def equations(
    terms: NetworkTerms, roster: Roster, shapes: ModelShapes, plan: Plan, counts: Mapping[str, int]
) -> dict[str, int]:
    """`widths` over all runs, and with a batch's part of the class `counts` that each party is opened."""
    return {
        name: width * runs(terms, shapes, counts) + math.ceil(counts.get(name, 0) / plan.batches)
        for name, width in widths(terms, roster, shapes).items()
    }


def _widths(terms: NetworkTerms, roster: Roster, shapes: ModelShapes, every_output: bool) -> dict[str, int]:
    found = {}
    if "passive" in terms.level.gradient_receivers:
        found = {name: _width(shapes.bottoms[name], every_output) for name in roster.passives}
    if "active" in terms.level.gradient_receivers:
        own = shapes.bottoms[roster.active]
        linear = own.is_linear and not shapes.head.layers
        found[roster.active] = own.inputs + 1 if linear else own.weights + shapes.head.weights
    return found


def _width(bottom: LayerShapes, every_output: bool) -> int:
    return (
        (bottom.inputs + 1) * (bottom.outputs if every_output else 1) if bottom.is_linear else bottom.weights
    )


def _is_linear(head: LayerShapes) -> bool:
    return all(layer.kind == "Linear" for layer in head.layers)


def _is_knapsack(roster: Roster, shapes: ModelShapes) -> bool:
    return shapes.bottoms[roster.active].inputs == 0 and _is_linear(shapes.head)


def default_rows(terms: NetworkTerms, roster: Roster, shapes: ModelShapes) -> int:
    """The rows that the rule asks of a batch by default; 0 where it binds nobody."""
    rows = ROWS_PER_UNIT * max(widths(terms, roster, shapes).values(), default=0)
    return 2 * max(rows, KNAPSACK_ROWS) if rows and _is_knapsack(roster, shapes) else rows


def least_rows(roster: Roster, shapes: ModelShapes, width: int) -> int:
    """The fewest rows in a batch that get no warning."""
    if width and _is_knapsack(roster, shapes):
        return max(KNAPSACK_ROWS_PER_UNIT * width, KNAPSACK_ROWS)
    return QUIET_ROWS_PER_UNIT * width


def check_batch_rule(plan: Plan, party: str, width: int, folds: int | None = None) -> None:
    """Refuses too few rows for a plain width. Run by the party whose secrets `party` would get."""
    needed = LEAST_ROWS_PER_UNIT * width
    if plan.counted(plan.smallest_batch) >= needed:
        return
    needed = math.ceil(needed / plan.worth)
    remedy = (
        f"Set batch_size to {needed} or more, or leave it out for a safer default"
        if plan.rows >= needed
        else f'There are only {plan.rows} training rows: give "{party}" fewer columns or a smaller model'
    )
    if folds and needed * folds > plan.rows >= needed:
        remedy = "Each fold needs a batch of its own: lower folds"
    raise InputError(
        f'Batches of {_size(plan)} are too small: each gives "{party}" {width} equations, from '
        f"which it could work out single rows. At least {needed} rows are needed. {remedy}, {_ACCEPT}"
    )


def exposures(
    terms: NetworkTerms,
    roster: Roster,
    shapes: ModelShapes,
    plan: Plan,
    classes: Sequence[int] = (),
    counts: Mapping[str, int] | None = None,
) -> dict[str, str]:
    """For each party to which this plan gives too much away: what it gets, and the remedy.

    `classes` counts the training rows of each class, where the labels are known.
    """
    found = {}
    for name, width in equations(terms, roster, shapes, plan, counts or {}).items():
        text = _too_few_rows(name, width, roster, shapes, plan, runs(terms, shapes, counts or {}))
        if not text and width and name != roster.active:
            text = _too_rare(name, roster, shapes, plan, classes)
        found[name] = text
    for name, bottom in shapes.bottoms.items() if terms.level.opens_final_weights else ():
        width = _width(bottom, every_output=not _is_linear(shapes.head))
        if plan.counted(plan.rows) < LEAST_ROWS_PER_UNIT * width:
            found[name] = (
                f'The final weights of "{name}" are {width:,} equations in only {plan.rows:,} training rows, '
                f'and can give away single rows. Set level = "P4", lower embedding_size, {_ACCEPT}'
            )
    return {name: text for name, text in found.items() if text}


def _too_few_rows(
    name: str, width: int, roster: Roster, shapes: ModelShapes, plan: Plan, repeats: int
) -> str:
    needed = math.ceil(least_rows(roster, shapes, width) / plan.worth)
    if plan.smallest_batch >= needed:
        return ""
    if name == roster.active:
        exposed = "it can work out single rows' embeddings"
    elif _is_knapsack(roster, shapes):
        exposed = f'it may solve for every label exactly, since "{roster.active}" has no columns to blur them'
    else:
        exposed = "it can guess the labels far better than alone"
    if repeats > 1:
        exposed += f": {repeats} runs, of folds or a search, each give their own"
        remedy = 'Train fewer of them, lower embedding_size, set level = "P4"'
    elif plan.rows >= needed:
        remedy = f"Leave batch_size out, or set it to {needed} or more"
    elif name != roster.active and not _is_linear(shapes.head) and shapes.bottoms[name].is_linear:
        size = plan.rows // (QUIET_ROWS_PER_UNIT * (shapes.bottoms[name].inputs + 1))
        remedy = f"Set embedding_size to {size} or less and leave batch_size out" if size else ""
    else:
        remedy = ""
    remedy = remedy or f'There are only {plan.rows:,} training rows: set level = "P4"'
    rows = _size(plan, ",")
    return f'Each batch of {rows} gives "{name}" {width:,} equations, so {exposed}. {remedy}, {_ACCEPT}'


def _size(plan: Plan, separator: str = "") -> str:
    rows, counted = plan.smallest_batch, plan.counted(plan.smallest_batch)
    return (
        f"{rows:{separator}} rows"
        + f" (as good as {counted:,}, given weights, repeated IDs and absent rows)" * (counted < rows)
    )


def _too_rare(name: str, roster: Roster, shapes: ModelShapes, plan: Plan, classes: Sequence[int]) -> str:
    """A few rows of a class are a sparse vector, which takes far fewer equations than there are rows."""
    present = [count for count in classes if count]
    if len(present) < 2:
        return ""
    rows, share = plan.counted(plan.smallest_batch), min(present) / sum(present)
    nats = -rows * (share * math.log(share) + (1 - share) * math.log1p(-share))
    # Sparse recovery needs about 2·k·ln(n/k) equations for k rows among n (Donoho and Tanner, 2009).
    sparse = 2 * nats < shapes.bottoms[name].inputs + 1
    if not (sparse or (_is_knapsack(roster, shapes) and nats / math.log(2) < KNAPSACK_BITS)):
        return ""
    remedy = "Raise batch_size, add" if plan.batches > 1 else "Add"
    return (
        f"The rarest class has about {share * rows:.2g} of the {rows:,} rows in a batch, so "
        f'"{name}" may work out from its gradients which rows they are. {remedy} the defence '
        f'decryption_noise, set level = "P4", {_ACCEPT}'
    )


def disclose_rule(roster: Roster) -> list[Fact]:
    pooling = "Passive parties that pool their gradients add up their equations; batches are sized for one."
    return limits(
        f"To keep the equations few, batches keep their rows for the whole run, and by default hold "
        f"{ROWS_PER_UNIT} rows for each equation, or all rows. Fewer than {QUIET_ROWS_PER_UNIT} get a "
        "warning, and the smallest are refused, unless the party at risk sets allow_small_batches. The rule "
        "narrows the leak, and does not close it.",
        "The rule counts one epoch. A head or a bottom with hidden layers gives new equations in every "
        "epoch, as its slopes change. So does training again on other rows, or with another batch size. Late "
        "in training, two epochs' sums can differ mainly by the few rows that crossed the kink of a ReLU, "
        "which singles those rows out.",
        "Under a linear head the rule counts one output. With more than two classes, a party gets that many "
        "equations for each class.",
        f'The sums are exact, or nearly so. If "{roster.active}" has no columns and the head is linear, the '
        "first step's sums settle every label, and only the cost of solving them protects it. Default "
        f"batches are then twice as large, and fewer than {KNAPSACK_ROWS} rows, or than "
        f"{KNAPSACK_ROWS_PER_UNIT} for each equation, get a warning. A few columns of few values each hardly "
        "blur those sums, and get no such care.",
        "A row that stands out in its batch, by a rare class, a rare category or an extreme value, can be "
        "exposed whatever the batch's size. By default a party pools or codes its rare categories; it can "
        "keep them with rare_threshold, and its partners are not told.",
        *[pooling] * (len(roster.passives) > 1),
    )
