"""Who learns what when silos train together."""

from parties.data.parse.columns import FEW
from parties.data.prepare.rarity import RARE
from parties.net import Roster
from vfl.horizontal.terms import FedTerms
from vfl.plan.disclosure import BREAKS, EVERYONE, Disclosure, Fact, Topic, active_learns, limits


def disclose(terms: FedTerms, roster: Roster, epsilon: float | None = None) -> Disclosure:
    """`epsilon` is known once the rounds are."""
    size = terms.cohort_size(len(roster.holders))
    facts = _summary(terms, roster) + [Fact(EVERYONE, text) for text in (*_to_everyone(terms), BREAKS)]
    facts += active_learns(
        roster,
        f"Each silo's classes, and the names of the categories that fill {RARE:.1%} of its training rows and "
        f"two rows at least. If no silo has over {FEW} distinct labels, each label counts as a class here.",
        _of_updates(terms),
    )
    facts += limits(
        f"That share of {RARE:.1%} is each silo's default rare_threshold. All learn each one's, and the "
        "highest holds.",
        "No row and no ID is sent, so someone who is in two silos counts twice, unnoticed.",
        "A model remembers its training rows. Every silo gets each round's model, and can test whether a "
        "given row was trained on, or read the others' joint update from the change.",
        "Totals are exact, and one over few rows gives their values away: those of a column that is nearly "
        "empty or constant, even if it is then left out, or of a lone outlier. The mean of the silos' "
        "medians can show a single silo's median and its number of rows.",
        "Silos that collude can subtract their own parts from any total or sum. So can one silo alone: "
        + _of_few(len(roster.holders), size),
        "Parties are assumed to follow the protocol while studying all that they see. A server that swaps "
        "keys, or a party that reads another's memory on a shared machine, is not guarded against.",
    )
    if terms.validation_fraction and not terms.privacy:
        facts += limits(
            "With two classes, a silo that knows someone's features can follow that row's score through the "
            "rounds' bins. Where the validation rows of a class are few (hundreds, say), that shows whether "
            "it is one of them, and its label. validation_fraction = 0 prevents it."
        )
    if size < len(roster.holders):
        facts += limits(
            "Rounds have different silos, so the totals of several rounds can be solved for a single "
            "silo's number of rows, and roughly for its loss and its update."
        )
    if terms.is_robust:
        facts += limits(
            f"The rule {terms.aggregation.kind} withstands a minority of false updates. It does not guard "
            "the agreed scaling or the metrics against false totals, and any silo can stop the run."
        )
    if privacy := terms.privacy:
        spent = "differential privacy" if epsilon is None else f"ε = {epsilon:.3g}"
        facts += limits(
            f"The server adds noise. Given the agreed scaling, the models have {spent} at δ = "
            f"{privacy.delta:g} for all updates of any one silo, against zero updates in their place. Silos "
            "know who takes part in a round, so no gain from sampling is claimed. This does not bind the "
            "server, and does not cover the names, totals and validation metrics above."
        )
    return Disclosure.of(f"Who learns what: FedAvg at {terms.level.name}", facts)


def _summary(terms: FedTerms, roster: Roster) -> list[Fact]:
    if terms.cohort_size(len(roster.holders)) <= 2:
        updates = "With so few silos in a round, each one's update is exposed; only more silos close that."
    elif terms.is_masked:
        updates = f'"{roster.active}" sees only the sum of the updates.'
    else:
        updates = f'"{roster.active}" sees each silo\'s update, which level = "P2" closes.'
    bound = f'The setting privacy bounds what the models show, to all but "{roster.active}".'
    texts = {
        Topic.LABELS: "No row's label is sent, but every silo learns the classes, and models and updates can "
        f"give away the labels of a few rows. {updates} {bound}",
        Topic.COLUMNS: "Every silo learns the others' column names, the names of common categories, and "
        "exact totals of each column; drop closes that for a column. Models and updates can give away single "
        "rows, as they can labels.",
        Topic.CUSTOMERS: "No ID is sent, but a silo that knows someone's features can test whether they were "
        f"trained on. {bound}",
    }
    return [Fact(topic, text) for topic, text in texts.items()]


def _to_everyone(terms: FedTerms) -> list[str]:
    texts = [
        "The agreed terms, the module's layers and a hash of any frozen weights, the global model after "
        "every round, which silos take part in each round, and how long each takes, which hints at a silo's "
        "number of rows.",
        "Each silo's column names and kinds, apart from those that it drops; for images, their shape and "
        "scale.",
        f"The classes of all silos, and the name of every category that fills {RARE:.1%} of any one silo's "
        "training rows (two rows at least), even if the model then pools it or leaves its column out.",
        "Totals over all silos, summed under masks: the numbers of training, validation and unlabelled "
        "rows; the count of each of those categories, and of each column's missing values; for each numeric "
        "column the counts of its outliers and of the rows off its centre, its first three moments, two of "
        "its asinh, and the means of "
        f"the silos' medians and median distances; how many silos have over {FEW} distinct labels; and for "
        "regression the label's mean and deviation.",
    ]
    if isinstance(terms.class_weight, str):
        texts.append("The count of each class in all silos' training rows (for class_weight).")
    if not terms.privacy:
        texts.append("Each round's training loss, pooled over its silos, and their total of training rows.")
    if terms.validation_fraction:
        bins = (
            " For two classes, how many of those rows of each class fall in each of 1,024 bins of the score "
            "(for the AUC)."
        )
        texts.append(
            "Each round's exact loss and accuracy on all validation rows together."
            + ("" if terms.privacy else bins)
            + (" The same once more, for models that each silo trains alone." if has_baseline(terms) else "")
        )
    return texts


def has_baseline(terms: FedTerms) -> bool:
    """Under privacy there is none: its metrics would come from models that got no noise."""
    return bool(terms.baseline and terms.validation_fraction and not terms.privacy)


def _of_updates(terms: FedTerms) -> str:
    if terms.is_masked:
        summed = "clipped updates, before noise" if terms.privacy else "updates weighted by their rows"
        return f"Each round, the sum of the silos' {summed}. Each single update arrives masked."
    form = ", compressed" if terms.compression else ""
    rows = "" if terms.privacy else ", and its number of training rows"
    return (
        f"Each silo's update in every round{form}{rows}. An update shows which classes and categories a silo "
        "holds, and one made from few rows can give those rows away."
    )


def _of_few(silos: int, size: int) -> str:
    if silos == 2:
        return "with only two silos, each learns the other's totals and updates, whatever the level."
    if size <= 2:
        return "with so few silos in a round, the models give a silo's update away, whatever the level."
    return "it learns the total of the others."
