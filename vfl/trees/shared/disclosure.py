"""Who learns what from trees on shares."""

from parties.net import Roster
from vfl.mpc.backends import backend_for
from vfl.mpc.backends.two_party.indicators import COLUMNS_MARGIN, TOTALS_MARGIN
from vfl.plan.disclosure import EVERYONE, Fact, Topic, active_learns, learns, limits, names, passives_learn
from vfl.trees.terms import BoostTerms

_SHAPES = (
    "The agreed terms, the rows and columns that each tree draws from the public random_state, "
    "how many columns each party has, the kind of task and the number of classes, whether "
    "any party has a monotone column, and how long each step takes. A column that its owner leaves out, such "
    "as a constant one, is not counted, and one with over 255 categories counts once for every 254. "
    "The sizes "
    "of all messages follow from these and the number of rows."
)
_HIDDEN = "No gradient, histogram, node, gain, split, leaf value or loss is opened during training."
_MARGINS = (
    "Which parties have a monotone column. For {}each "
    "row that it scores: the exact sum of the row's leaf values, one for each class if there are over two. "
    "That is the prediction."
)
_OWN_SPLITS = (
    "When training ends, its own splits: for each, the column, the threshold or category, "
    "the side of missing "
    "values, and its tree and place in that tree. So it knows that each other node is another party's or is "
    "not split, and that a split lies above each of its own but the roots."
)


def facts(terms: BoostTerms, roster: Roster) -> list[Fact]:
    opens, backend = terms.level.opens_final_weights, backend_for(roster)
    folder = (
        f"{_HIDDEN} Its checkpoints hold shares of the trees and of the rows' margins, and its model folder "
        f"a share of the leaves' values{'' if opens else ' and of the splits'}. A share alone is uniformly "
        "random. Beside it, in the clear, lie its own preprocessing, thresholds and report."
    )
    own = [_OWN_SPLITS, folder] if opens else [folder]
    importance = ["When training ends, each party's number of splits, and its share of all gain to 10 bits."]
    is_hidden = terms.align.hides_rows
    margins = _MARGINS.format("" if is_hidden else "each validation row, once, when training ends, and for ")
    found = [
        Fact(topic, f"{text} {backend.proviso}".strip())
        for topic, text in _summary(opens, roster, is_hidden).items()
    ]
    found += [Fact(EVERYONE, _SHAPES), *active_learns(roster, margins, *importance * opens, *own)]
    return found + passives_learn(roster, *own) + limits(*_limits(opens)) + _backend(roster)


def _summary(opens: bool, roster: Roster, is_hidden: bool) -> dict[Topic, str]:
    passives, active = names(roster.passives), f'"{roster.active}"'
    labels = (
        f"No label is shown to {passives}, nor a gradient, a node, a split or a metric. Training shows only "
        f"{'' if is_hidden else 'which rows have a label, '}the kind of task and the number of classes."
    )
    columns = f"{active} is shown no histogram, node or split."
    if opens:
        labels = (
            f"From their own splits, {passives} can tell which of their columns and thresholds bear on the "
            "labels, and so guess labels as well as those columns predict them, or better where rows are few "
            'for each split. level = "P4" closes that.'
        )
        columns = (
            f"{active} is shown no histogram and no node. "
            "Its own splits and each party's share of the gain say "
            'something of all rows together, which level = "P4" closes.'
        )
    return {
        Topic.LABELS: labels,
        Topic.COLUMNS: f"{columns} Each prediction tells {active} something of that row's columns, and "
        "scoring the row repeatedly can tell it all that the model uses of them. No setting closes that.",
    }


def _limits(opens: bool) -> list[str]:
    texts = [
        "Many predictions can extract the model. Rows with equal predictions mostly share all their leaves, "
        "so "
        "with few or shallow trees the predictions show each row's leaves and their values. The active party "
        "can score a row again with its own columns changed, which the others cannot see, "
        "and so find its own "
        "splits and which side the row takes at the others'.",
        "Training is exact, with no secret randomness in its result. "
        "So a party that knows all the data but a "
        "few values can test guesses of those against what is opened to it, and two runs on nearly the same "
        "rows show the difference that those rows made. The model is lost if any party loses its folder.",
    ]
    return texts + opens * [
        "Each split is a few bits of information on the training rows' labels and the other parties' "
        "columns. A "
        "split that sets few rows apart tells that their labels stand out; "
        "min_node_size bounds their weight, "
        "and not their number. P4 opens no split."
    ]


def _backend(roster: Roster) -> list[Fact]:
    if not roster.dealer:
        return limits(
            "There is no dealer. Products rest on ring-LWE, and the rest on oblivious transfers from LPN; "
            "both "
            "are sized for 128 bits against known attacks. A product's noise depends on secrets, and lies "
            f"{TOTALS_MARGIN} bits under the last place of a histogram, and {COLUMNS_MARGIN} under a row's "
            "side. So it changes under one in a billion of those values, none of which is opened. "
            "That margin "
            "is a rule of thumb for each value, and no proof for a whole run."
        )
    shapes = (
        "Only shapes and times: the parties' names, the numbers of rows, trees, levels, classes and each "
        "party's candidate splits, the kind of task, whether any column is monotone, "
        "which options are in use, "
        "the rough size of l1 and l2, and when each step and prediction runs. "
        "It holds no data and receives no "
        "ID, feature, label, split or share."
    )
    return [Fact(learns(roster.dealer), shapes), *backend_for(roster).disclose()[1:]]
