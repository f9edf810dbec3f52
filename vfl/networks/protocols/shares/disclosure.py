"""Who learns what on shares."""

from parties.net import Roster
from vfl.mpc.backends import backend_for
from vfl.plan.batch_rule import LEAST_ROWS_PER_UNIT, disclose_rule
from vfl.plan.disclosure import EVERYONE, Fact, Topic, active_learns, limits, names, passives_learn
from vfl.plan.terms import NetworkTerms

_HIDDEN = "No embedding, row's gradient, loss or metric is opened during training."
_OWN = {
    "gradients": f"The gradient of its own weights for each batch, and so its own weights. {_HIDDEN}",
    "weights": f"Its own final weights, once, when training ends. {_HIDDEN} Nor is any batch gradient.",
}
_FOLDER = (
    "Its model folder holds a share of the trained weights, which alone is uniformly random. Beside it, in "
    "the clear, lie its own preprocessing (column statistics and category names, "
    "and in a scorecard any weights of evidence, which follow from the labels), any frozen encoder, and "
    "its report."
)
_SHARED_ACTIVE = (
    f"One bit: whether training overflowed. No weight and no gradient is opened. {_HIDDEN} {_FOLDER}",
    "By scoring a row again with its own columns changed, which the others cannot see, its own part of the "
    "model (in linear aggVFL, with one prediction for each column), and then what predictions show at P3.",
)
_SHARED_PASSIVE = (
    "Nothing more than is said here, but that the run stops if training overflowed: "
    "all else that it receives is masked. "
    f"{_FOLDER}"
)
_LIMITS = {
    "gradients": (
        "A batch gradient is a set of equations in that batch's errors, and so in its labels and in the "
        "other parties' embeddings.",
        "The active party can read the embeddings of single rows, and from them something of those rows' "
        "columns. Late in training, a batch's gradients in two epochs differ mainly by the few rows that "
        "crossed the kink of a ReLU, and a unit that fires for one row of a batch shows that row. Larger "
        "batches make that rarer. P3 and P4 open no gradient.",
    ),
    "weights": (
        "A party's final weights, less its starting ones, are equations in the training rows' errors, one "
        "for each weight. With few rows for each they give away the labels, so fewer than "
        f"{LEAST_ROWS_PER_UNIT} rows for each input of a bottom are refused, unless the other parties set "
        "allow_small_batches. Under a nonlinear head, fewer for each weight get a warning. P4 opens no "
        "weights.",
        "A rare category's weight speaks of its rows' labels. Two runs on nearly the same rows show the "
        "difference that those rows made.",
    ),
    "nothing": (
        "Many predictions can extract the model. Each party knows the starting weights of its own modules, "
        "which a short run hardly moves. The model is lost if any party loses its folder.",
    ),
}


def disclose(terms: NetworkTerms, roster: Roster) -> list[Fact]:
    level = terms.level
    opened = (
        "gradients" if level.gradient_receivers else "weights" if level.opens_final_weights else "nothing"
    )
    if opened == "nothing":
        active, passive = _SHARED_ACTIVE, _SHARED_PASSIVE
    else:
        active, passive = (_OWN[opened], _from_predictions(terms)), _OWN[opened]
    once = ["Validation predictions are opened to it only once, when training ends."]
    facts = active_learns(roster, *once * (not terms.align.hides_rows), *active)
    if opened == "weights" and not roster.dealer:
        facts += active_learns(roster, "One bit: whether training overflowed, in which case the run stops.")
    if opened != "gradients" and not terms.additive:
        facts += limits(
            "The default head adds the embeddings and has no weights but its bias, so every party knows it."
            + " A party that holds most of the useful columns is thus opened most of the model."
            * (opened == "weights")
        )
    facts.append(Fact(EVERYONE, "Whether each party leaves its modules and its optimiser to the defaults."))
    facts += passives_learn(roster, passive) + limits(*_LIMITS[opened])
    facts += disclose_rule(roster) if level.gradient_receivers else []
    backend = backend_for(roster)
    return _summary(opened, roster, backend.proviso, terms.align.hides_rows) + facts + backend.disclose()


def _summary(opened: str, roster: Roster, proviso: str, hides_rows: bool) -> list[Fact]:
    passives, active = names(roster.passives), f'"{roster.active}"'
    predictions = (
        f"Each prediction tells {active} something of that row's columns, and scoring the row repeatedly "
        "can tell it all that the model uses of them. No setting closes that."
    )
    labels, columns = {
        "gradients": (
            f"From gradients summed over batches, {passives} can guess labels better than alone, and very "
            "well where batches are small or a class is rare. A larger batch_size narrows that, and "
            'level = "P4" closes it.',
            f"{active} is shown no embedding, but its batch gradients can give away those of single rows of "
            f'{passives}. level = "P3" or "P4" closes that.',
        ),
        "weights": (
            f"From final weights, {passives} can tell how their own columns relate to the labels, and so "
            "guess labels as well as those columns predict them, or better where rows are few for each "
            'weight. level = "P4" closes that.',
            f"In training, {active} is shown no embedding and no gradient. "
            "Its final weights say something of all rows "
            'together, which level = "P4" closes.',
        ),
        "nothing": (
            f"No label is shown to {passives}, nor a gradient, a weight or a metric. "
            f"Training shows only {'' if hides_rows else 'which rows have a label, '}"
            "the kind of task and the number of classes.",
            f"{active} is shown no embedding, gradient or weight.",
        ),
    }[opened]
    lines = {Topic.LABELS: labels, Topic.COLUMNS: f"{columns} {predictions}"}
    return [Fact(topic, f"{text} {proviso}".strip()) for topic, text in lines.items()]


def _from_predictions(terms: NetworkTerms) -> str:
    if terms.additive:
        return (
            "The sum of the passive parties' terms for each predicted row: the prediction less its own term."
        )
    return (
        "What a prediction says of the passive parties' embeddings of that row, given that it knows the head "
        "and its own features. By scoring the row again with its own columns changed, which the others "
        "cannot see, it gets more equations, and can solve for all that the head uses of those embeddings."
    )
