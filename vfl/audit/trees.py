"""The audit of SecureBoost: see `vfl.audit.family`. Every attack starts from one party's messages alone."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.stats import rankdata

from parties.data import Target
from parties.net import Record
from parties.net.view import View
from vfl.audit import masked_trees
from vfl.audit.attacks.histograms import HISTOGRAMS, Counts, chances
from vfl.audit.findings import Attack, Finding
from vfl.audit.knowledge import Floats, Guess, Known
from vfl.audit.learners import learn, linear, standardise
from vfl.audit.scoring import FeatureCase, LabelCase
from vfl.audit.trial import Examined, Trial
from vfl.estimators.base import Estimator
from vfl.objectives.binning import thresholds
from vfl.plan.level import Level
from vfl.trees import boosting, growth, sums
from vfl.trees.bins import Bins, Columns, Flags, Ints
from vfl.trees.nodes import Node, is_open, summed_child
from vfl.trees.prediction import Stored
from vfl.trees.terms import BoostTerms

SHARED_NODES = Attack(
    "shared nodes", "labels", "Rows that often share a tree's node with rows of known label tend to share it."
)
SAMPLES = Attack(
    "samples", "labels", "Where trees sample the rows that surprise them, counts who is sampled."
)
GRADIENTS = Attack("gradients", "labels", "A row's gradient is negative for its own class alone.")
SIDES = Attack("sides", "features", "Narrows each row's value down by the side that it takes at every split.")
OWN_SPLITS = Attack("own splits", "labels", "The splits that P3 opens to a party say which values matter.")

_ON_SHARES = (
    "On shares no node or histogram is opened, "
    "so the attacks on them read the masked messages as if the masks "
    "were zero. Predictions, which the active party gets at every level, are not attacked."
)
_HORIZONS = (1, 10, None)  # the first trees say most about the labels, and all of them together may say more


@dataclass(frozen=True)
class Cut:
    """A split that crossed the link. Only the passive party's own have a column and bins."""

    left: Ints
    right: Ints
    column: int | None = None
    bins: Flags | None = None


@dataclass
class Tree:
    """What one link carried of a tree."""

    sample: Ints
    chosen: Ints  # the passive party's columns that it may split on
    gradients: NDArray[Any] | None = None  # of the sample, where they were sent in the clear
    cuts: list[Cut] = field(default_factory=list)
    # The smallest nodes whose counts are known. They part the sample, and add up to all the larger ones.
    counted: list[tuple[Node, Ints]] = field(default_factory=list)

    def count(self, divided: list[tuple[Node, Node, Node]], counts: Ints) -> None:
        """Takes in a level's histograms: for each parent, that of its first child."""
        for (parent, small, large), part in zip(divided, counts, strict=True):
            _, whole = self.counted.pop(next(i for i, (node, _) in enumerate(self.counted) if node is parent))
            self.counted += [(small, part), (large, whole - part)]


def read_trees(view: View, peer: str, terms: BoostTerms, rows: int) -> list[Tree]:
    """Replays the link to `peer`, from either end. `rows` counts those for training and validation."""
    records = iter([record for record in view.records if record.peer == peer and record.phase == "train"])
    trees: list[Tree] = []
    level: list[Node] = []
    chosen, divided = np.arange(0), list[tuple[Node, Node, Node]]()
    for record in records:
        if record.name == growth.CHOSEN.name:
            chosen = np.flatnonzero(record.array)
        elif record.name == growth.SAMPLE.name:
            trees.append(Tree(np.flatnonzero(np.unpackbits(record.array)), chosen))
            level = [Node.root(rows, trees[-1].sample)]
        elif record.name == sums.GRADIENTS.name:
            trees[-1].gradients = np.split(record.array, 2, axis=1)[0]
        elif record.name == growth.COUNTS.name and not trees[-1].counted:
            trees[-1].counted = [(level[0], record.array[0])]
        elif record.name == growth.COUNTS.name:
            trees[-1].count(divided, record.array)
        elif record.name == growth.SPLITS.name:
            families = _read_level(records, record.array, level, trees[-1].cuts)
            divided = [
                (parent, pair[small], pair[1 - small])
                for parent, pair in families
                if (small := summed_child(terms, pair)) is not None
            ]
            level = [node for _, pair in families for node in pair if is_open(terms, node.depth, node.size)]
    return trees


def _read_level(
    records: Iterator[Record], told: Ints, level: list[Node], cuts: list[Cut]
) -> list[tuple[Node, tuple[Node, Node]]]:
    """Each node that is split, with its children."""
    bins, families = iter(np.unpackbits(next(records).array, axis=1).view(bool)), []
    sides: growth.Sides = {}
    for which in (told == growth.BY_ACTIVE, told >= 0, told == growth.BY_THIRD):
        if which.any():
            sides |= growth.unpack_sides(next(records).array, level, which)
    for place in sorted(sides):
        left, right = level[place].divide(sides[place])
        rule = (int(told[place]), next(bins)) if told[place] >= 0 else (None, None)
        cuts.append(Cut(left.rows, right.rows, *rule))
        families.append((level[place], (left, right)))
    return families


def shared_nodes(trees: list[Tree], rows: int, known: Known) -> list[Guess]:
    guesses = []
    for horizon in _HORIZONS:
        nodes = [
            side[side < rows] for t in trees[:horizon] for cut in t.cuts for side in (cut.left, cut.right)
        ]
        if not nodes or not len(known):
            continue
        starts = np.cumsum([0, *map(len, nodes)])
        member = sparse.csr_array((np.ones(starts[-1]), np.concatenate(nodes), starts), (len(nodes), rows))
        guesses.append(linear((member.T @ member[:, known.rows]).toarray(), known))
        guesses += learn(_votes(member, known), known)
    return guesses


def _votes(member: Any, known: Known) -> Floats:
    """Each node votes with its known labels' mean, shrunk where they are few. No row votes for itself."""
    values, inside = known.values - known.values.mean(axis=0), member[:, known.rows]
    totals, counts = inside @ values, inside.sum(axis=1)[:, None]
    votes = member.T @ (totals / (counts + 5))
    votes[known.rows] = inside.T @ (totals / (counts + 4)) - values * (inside.T @ (1 / (counts + 4)))
    return np.asarray(votes / np.maximum(member.sum(axis=0), 1)[:, None])


def samples(trees: list[Tree], rows: int, known: Known) -> list[Guess]:
    if not trees:
        return []
    chosen = np.array([np.isin(np.arange(rows), tree.sample) for tree in trees])
    shares = np.stack([chosen[:horizon].mean(axis=0) for horizon in _HORIZONS], axis=1)
    return learn(shares, known) + ([share[:, None] for share in shares.T] if known.columns == 1 else [])


def gradients(trees: list[Tree], rows: int, known: Known) -> list[Guess]:
    """Each row's first gradient, when the model has learned least."""
    first = np.full((rows, known.columns), np.nan)
    for tree in reversed(trees):
        if tree.gradients is not None:
            first[tree.sample[tree.sample < rows]] = -tree.gradients[tree.sample < rows]
    return [] if np.isnan(first).all() else [first]


def sides(trees: list[Tree], rows: int, columns: Columns) -> list[Guess]:
    """The rank of the middle of the bins that each row can still be in."""
    middles = [_middle(_possible(trees, rows, column, size)) for column, size in enumerate(columns.sizes)]
    return [_ranks(np.stack(middles, axis=1))]


def histograms(trees: list[Tree], rows: int, columns: Columns) -> tuple[Guess, Ints]:
    """The rank of each training row's expected bin, and its likeliest bin. `rows` counts them all."""
    nodes = [np.full(rows, -1) for _ in trees]
    for tree, node in zip(trees, nodes, strict=True):
        for place, (counted, _) in enumerate(tree.counted):
            node[counted.rows[: counted.size]] = place
    middles, bins = np.empty((rows, len(columns))), np.empty((rows, len(columns)), np.int64)
    for column, size in enumerate(columns.sizes):
        seen = []
        for tree, node in zip(trees, nodes, strict=True):
            if column in tree.chosen:
                start = columns.sizes[tree.chosen[tree.chosen < column]].sum()
                seen.append(
                    Counts(node, np.stack([counts[start : start + size] for _, counts in tree.counted]))
                )
        found = chances(seen, _possible(trees, rows, column, size))
        middles[:, column], bins[:, column] = _middle(found), found.argmax(axis=1)
    return _ranks(middles), bins


def _possible(trees: list[Tree], rows: int, column: int, size: int) -> Flags:
    """The bins that agree with the side that each row took at every split of a column."""
    possible = np.ones((rows, size), bool)
    for cut in (cut for tree in trees for cut in tree.cuts if cut.column == column):
        assert cut.bins is not None
        possible[cut.left[cut.left < rows]] &= cut.bins[:size]
        possible[cut.right[cut.right < rows]] &= ~cut.bins[:size]
    return possible


def _middle(weights: NDArray[Any]) -> Floats:
    """The mean bin, but for the last, which holds missing values. NaN for a row that can only be there."""
    total = weights[:, :-1].sum(axis=1)
    middle: Floats = weights[:, :-1] @ np.arange(weights.shape[1] - 1.0) / np.where(total, total, np.nan)
    return middle


def _ranks(x: Floats) -> Floats:
    return standardise(rankdata(x, axis=0, nan_policy="omit"))


ON_LABELS: Mapping[Attack, Callable[[list[Tree], int, Known], list[Guess]]] = {
    SHARED_NODES: shared_nodes,
    SAMPLES: samples,
    GRADIENTS: gradients,
}

ATTACKS = tuple(attack.name for attack in (*ON_LABELS, OWN_SPLITS, SIDES, HISTOGRAMS))


def examine(trial: Trial) -> Examined:
    model, findings = trial.fit(record=True), []
    for name in model.roster_.passives:
        if any(trial.wanted(attack.name) for attack in (*ON_LABELS, OWN_SPLITS)):
            findings += _attack_labels(trial, model, name)
        if trial.wanted(SIDES.name) or trial.wanted(HISTOGRAMS.name):
            findings += _attack_features(trial, model, name)
    notes = [
        f'"{found.attacker}" found the exact bin of {found.accuracy:.1%} of the values of "{found.victim}".'
        for found in findings
        if found.attack == HISTOGRAMS and found.accuracy is not None
    ]
    if any(found.attack.secret == "features" for found in findings):
        notes.append(
            "Trees show the order of a column's values and not their scale, so features are scored by their "
            "ranks."
        )
    level = model.terms_.level
    return Examined(model, findings, notes + [_ON_SHARES] * level.on_shares, _sees(level))


def _sees(level: Level) -> tuple[str, str]:
    """In a few words: what a passive party sees, and the active one."""
    if level.keeps_weights_shared:
        return "Nothing but shapes", "The predictions"
    if level.on_shares:
        return "Its own splits", "Its own splits, each party's share of the gain, and the predictions"
    passive = "Which rows share a node" if level.encrypts_gradients else "Each row's gradient, and the nodes"
    return passive, "Every node's histograms, and each row's sides"


def _replay(model: Estimator, attacker: str, peer: str) -> list[Tree]:
    counts = model.report_["rows"]
    if model.terms_.level.on_shares:
        every = np.arange(counts["train"])
        found = masked_trees.nodes(model.views_[attacker], peer, len(every))
        return [
            Tree(every, every[:0], cuts=[Cut(every[left], every[~left]) for left in tree]) for tree in found
        ]
    rows = counts["train"] + counts["validation"]
    return read_trees(model.views_[attacker], peer, cast(BoostTerms, model.terms_), rows)


def _attack_labels(trial: Trial, model: Estimator, name: str) -> list[Finding]:
    active = model.roster_.active
    classes = len(Target.from_json(model.part(active).target).classes)
    x, y = model.kept_[name]["x"][: trial.rows], model.kept_[active]["y"][: trial.rows]
    case, trees = LabelCase(name, active, x, y, classes, trial.knowledge), _replay(model, name, active)
    evidence = {
        attack: run(trees, len(y), case.known)
        for attack, run in ON_LABELS.items()
        if trial.wanted(attack.name)
    }
    if model.terms_.level.opens_final_weights and trial.wanted(OWN_SPLITS.name):
        own = Stored.read(model.part(name))
        evidence[OWN_SPLITS] = learn(own.rules.sides(own.bins.apply(x)).T.astype(np.float64), case.known)
    return case.findings(evidence)


def _attack_features(trial: Trial, model: Estimator, name: str) -> list[Finding]:
    active, victim = model.roster_.active, model.kept_[name]
    truth = _ranks(victim["x"][: trial.rows])
    rows = np.arange(len(truth))
    granted = trial.knowledge.granted(rows, truth.shape[1])  # the rows are one batch
    case = FeatureCase(
        active, name, model.kept_[active]["x"][: trial.rows], truth, victim["columns"], granted
    )
    if model.terms_.level.on_shares:
        return case.findings(_from_masked(trial, model, name, len(rows), case.known), rows)
    (told,) = (r for r in model.views_[active].records if (r.peer, r.name) == (name, boosting.COLUMNS.name))
    columns = Columns(told.array[:, 0].astype(np.int64), told.array[:, 1] == 1)
    trees, evidence = _replay(model, active, name), dict[Attack, list[Guess]]()
    if trial.wanted(SIDES.name):
        evidence[SIDES] = sides(trees, len(rows), columns)
    if not trial.wanted(HISTOGRAMS.name):
        return case.findings(evidence, rows)
    ranks, bins = histograms(trees, len(victim["x"]), columns)
    *others, found = case.findings(evidence | {HISTOGRAMS: [ranks[rows]]}, rows)
    exact = bins == _true_bins(victim["x"], columns, cast(BoostTerms, model.terms_).max_bins)
    return [*others, dataclasses.replace(found, accuracy=float(exact[np.setdiff1d(rows, granted)].mean()))]


def _from_masked(
    trial: Trial, model: Estimator, name: str, rows: int, known: Known
) -> dict[Attack, list[Guess]]:
    """No message says which column a bit or a candidate is of, so that is learned from the known rows."""
    view, count = model.views_[model.roster_.active], model.report_["rows"]["train"]
    found: dict[Attack, Floats] = {}
    if trial.wanted(SIDES.name):
        found[SIDES] = np.vstack(masked_trees.nodes(view, name, count)).T.astype(np.float64)
    if trial.wanted(HISTOGRAMS.name):
        place, terms = model.roster_.holders.index(name), cast(BoostTerms, model.terms_)
        found[HISTOGRAMS] = masked_trees.candidates(view, name, place, terms, count)
    return {attack: learn(x[:rows], known) for attack, x in found.items()}


def _true_bins(x: NDArray[np.float64], columns: Columns, most: int) -> NDArray[Any]:
    cuts = [
        np.arange(size - 2) + 0.5 if categorical else thresholds(values, most)
        for values, size, categorical in zip(x.T, columns.sizes, columns.categorical, strict=True)
    ]
    return Bins(columns, np.concatenate(cuts)).apply(x)
