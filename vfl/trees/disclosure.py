"""Who learns what from SecureBoost's messages."""

from parties.net import Roster
from vfl.plan.disclosure import (
    EVERYONE,
    Disclosure,
    Fact,
    Topic,
    active_learns,
    limits,
    names,
    passives_learn,
)
from vfl.runtime.rows import SelectsColumns, disclose_rows
from vfl.trees.shared import disclosure as on_shares
from vfl.trees.terms import BoostTerms


def disclose(terms: BoostTerms, roster: Roster, method: str | None = None) -> Disclosure:
    """`method` is the alignment that ran, once one has."""
    facts = disclose_rows(terms, roster, method)
    facts += (on_shares.facts if terms.level.on_shares else _facts)(terms, roster)
    for each in terms.methods:
        facts += each.disclose(terms, roster) if isinstance(each, SelectsColumns) else []
    return Disclosure.of(f"Who learns what: SecureBoost at {terms.level.name}", facts)


def _facts(terms: BoostTerms, roster: Roster) -> list[Fact]:
    shared = (
        "The agreed terms, the number of classes if there are more than two, or of labels, the rows that "
        "each tree samples, and how long each step takes."
    )
    facts = [Fact(EVERYONE, shared), *_summary(terms, roster), *active_learns(roster, *_ACTIVE)]
    return facts + passives_learn(roster, *_passive(terms, roster)) + limits(*_limits(terms))


def _summary(terms: BoostTerms, roster: Roster) -> list[Fact]:
    passives = names(roster.passives)
    closed = 'No setting at this level closes that; level = "P4" does.'
    labels = (
        f"From which rows share a node and a few known labels, {passives} can guess the other labels about "
        f"as well as the model predicts them, or better. {closed}"
    )
    if not terms.key_bits:
        labels = (
            f'From each sampled row\'s gradient, {passives} can read its label. level = "P2" narrows that to '
            f"guesses from which rows share a node. {closed}"
        )
    if terms.goss:
        labels += (
            " The samples of goss expose the labels of a rare class; row_fraction in its place does not."
        )
    columns = (
        f'"{roster.active}" can work out the bin of each training row in every column of {passives}: the '
        f"order of the values, without names or units. A smaller max_bins narrows that. {closed} The nodes "
        f'also group rows by the columns of "{roster.active}".'
    )
    return [Fact(Topic.LABELS, labels), Fact(Topic.COLUMNS, columns)]


_ACTIVE = (
    "How many columns each passive party has, which hold categories or are monotone, and in which direction, "
    "and how many bins each has, which for a column of few values is their number. It "
    "learns no column's name, threshold or category, unless that is shared.",
    "For each node that may be split, and each bin of those columns, in the order of their values: how many "
    "sampled rows it holds, and the sums of their gradients and hessians. It knows every row's gradient, so "
    "it can tell which rows are in a bin that holds few, and which have missing values.",
    "Each split's column and bins, and the side that every training and validation row of its node takes.",
    "For every row that it scores: the prediction, and the side that the row takes at each passive party's "
    "splits, except those that the same party's higher splits keep it from. "
    "A run that starts from an earlier model "
    "scores its training and validation rows first.",
    'If the parties explain scores, of a passive party that lists "reasons" under share: '
    "the texts of its reasons, "
    "and which of its columns make up each.",
)


def _passive(terms: BoostTerms, roster: Roster) -> list[str]:
    trees = f"each tree after the first {terms.own_trees}" if terms.own_trees else "each tree"
    makers = (
        "its own split, the active party's or a third party's" if roster.passives[1:] else "its own split"
    )
    texts = [
        f"For {trees}: which training and validation rows share a node, and whether {makers} made it. It is "
        "not shown another party's split whose two sides are both too deep or too small to split again.",
        "Which of its columns each tree may use, which under column_fraction shows how many columns the "
        "others have. Its own splits, which show the columns, thresholds and groups of categories that bear "
        "on the labels. It is sent no gain or leaf value, and no other party's column or threshold.",
    ]
    if terms.key_bits:
        texts.append(
            "Nothing of the gradients themselves: they are encrypted under the active party's "
            f"{terms.key_bits}-bit Paillier key, and no decryption is returned."
        )
    else:
        texts.append(
            "Each sampled row's gradient and hessian, up to a scale. They give away the labels, the kind of "
            "task and the model's predictions for those rows. P2 encrypts them."
        )
    if terms.goss:
        texts.append(
            "From the samples, which rows keep having large gradients (goss). Those are mostly the rows of a "
            "rare class: treat such labels as exposed. The samples also let it test a guess of all the "
            "labels at once."
        )
    return texts


def _limits(terms: BoostTerms) -> list[str]:
    return [
        "Rows that share a node tend to share a label, so a passive party that knows a few labels can "
        "guess the others about as well as the model predicts them, or better: vfl audit measures it. With "
        "none it can still group rows of like label. Nodes also group rows by the other parties' columns.",
        "Over many trees, the histograms tell the active party which bin each training row is in, in every "
        "column of a passive party, whether or not a tree splits on it. Treat the order of those values, and "
        "which rows share a category, as known to it. A few known rows then give a column's meaning and "
        "scale. For validation and scored rows, the sides place a row in a narrow range of each column that "
        "the trees use often.",
        f"Every node holds at least {terms.min_node_size:,} sampled rows (min_node_size), and each side "
        "checks that. It does not bound a bin, nor what nodes of different trees have in common.",
    ]
