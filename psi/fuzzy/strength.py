"""The strength of each candidate pair: the estimated chance that its two rows are one person.

This is the model of Fellegi and Sunter (1969), fitted to the pairs by expectation maximisation, with a third
class beside links and strangers: relatives, who agree as links do but for some lasting fields.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from parties.data.vectors import Floats
from psi.fuzzy.agreement import Agreement, Level
from psi.fuzzy.scores import Pairs
from psi.terms import Index

WEAK, STRONG = 0.1, 0.9
DOUBTFUL_SHARE = 0.03  # of the links: more doubtful pairs than this get a warning

_PRIOR = np.array([0.8, 0.1, 0.08, 0.01, 0.01])  # of each level but MISSING, among links
_PRIOR_PAIRS = 5
_ROUNDS = 12
_FEWEST_ERRORS, _PROSE_ERRORS = 0.002, 0.05  # the share of links in which a lasting field may always conflict
_RELATIVES_ALIKE = np.array([0.02, 0.05])  # the share of relatives whose differing values look NEAR, or PART
_KINDS_OF_RELATIVE = 16


@dataclass(frozen=True)
class Strengths:
    log_odds: Floats
    unrelated: Floats  # the log odds against strangers alone
    agreement: Agreement

    @property
    def values(self) -> Floats:
        return _chance(self.log_odds)

    @property
    def ranking(self) -> Index:
        """The strongest first. Rounding lets the order of the pairs settle ties, not that of the columns."""
        return np.argsort(-self.log_odds.round(6), kind="stable")

    @classmethod
    def fit(cls, pairs: Pairs, agreement: Agreement, sizes: tuple[int, int]) -> "Strengths":
        levels, best = agreement.levels, pairs.one_to_one()
        conflicts, missing = agreement.conflicts, (levels == Level.MISSING).sum(axis=1)
        linked = _chance(agreement.rarity - np.log(max(sizes))) * ~conflicts[:, agreement.lasting].any(axis=1)
        related = linked  # the chance of one person or of relatives
        for step in range(_ROUNDS):
            count = linked[best].sum()
            rates = _rates(levels[best], linked[best])
            if step:
                _allow_errors(rates, agreement, best, related[best])
            each = np.log(rates)[np.arange(len(rates)), levels]
            unrelated = _prior(missing, best, linked[best], sizes) + agreement.rarity + each.sum(axis=1)
            relatives = _relatives(agreement, rates, best, related[best], count)
            found = cls(-np.logaddexp(-unrelated, relatives), unrelated, agreement)
            linked = found.values
            related = _chance(unrelated + np.logaddexp(0, relatives)) if step else _chance(unrelated)
            if step in (0, _ROUNDS // 2):
                best = found.ranking[pairs.take(found.ranking).one_to_one()]
        return found

    def notes(self, best: Index, threshold: float) -> list[str]:
        """Warnings on the `best` pairs, of which those from `threshold` up are linked."""
        values, conflicts, notes = self.values[best], self.agreement.conflicts[best], []
        links = values >= threshold
        many = DOUBTFUL_SHARE * links.sum()
        if (doubtful := (values > WEAK) & (values < STRONG)).sum() > many:
            notes.append(
                f"Strong and weak links do not separate: {doubtful.sum():,} pairs of rows have a strength "
                f"between {WEAK} and {STRONG}, and {(doubtful & links).sum():,} of the {links.sum():,} links "
                "are among them. Add match_columns that tell people apart, or set min_strength: higher for "
                "fewer wrong links, lower for fewer missed ones."
            )
        if not self.agreement.lasting.any() and (count := conflicts[links].any(axis=1).sum()) > max(many, 2):
            notes.append(
                f"{count:,} of the {links.sum():,} links differ in whole words, and may join relatives. List "
                "names and dates of birth under match_columns, each in a column of its own."
            )
        missing = (self.agreement.levels[best] == Level.MISSING).any(axis=1)
        if (count := np.sum(~links & missing & ~conflicts.any(axis=1))) > max(many, 2):
            notes.append(
                f"{count:,} pairs of rows agree where both have values, but have too few to be linked. Fill "
                "in missing values, add match_columns, or lower min_strength."
            )
        lone = ~links & (conflicts.sum(axis=1) == 1) & (self.unrelated[best] > 0)
        for name, count in zip(self.agreement.names, conflicts[lone].sum(axis=0), strict=True):
            if count > max(many, 2):
                notes.append(
                    f'{count:,} pairs of rows differ only in "{name}", and were left unlinked as relatives '
                    "or namesakes. If they are the same people, remove that column from match_columns, or "
                    'set compare = "rows".'
                )
        return notes


def _chance(log_odds: Floats) -> Floats:
    return np.asarray(np.exp(-np.logaddexp(0, -log_odds)))


def _prior(missing: Index, best: Index, linked: Floats, sizes: tuple[int, int]) -> Floats:
    """The log odds of a link before any field is compared.

    Rows without a partner may be the blank ones, so a pair with missing values is only as likely as links
    with as many.
    """
    counts = np.bincount(missing[best], linked, missing.max() + 1) + 1
    count = linked.sum()
    odds = (count + 0.5) / (sizes[0] - count + 1) / (sizes[1] - count + 1)
    return np.asarray(np.log(odds * np.maximum.accumulate(counts[::-1])[::-1] / counts.max())[missing])


def _rates(levels: NDArray[np.int8], weights: Floats) -> Floats:
    """For each field, the chance of each level in a link. A missing field says nothing, so it has 1."""
    rates = np.ones((levels.shape[1], len(Level)))
    for field, column in enumerate(levels.T):
        counts = np.bincount(column, weights, len(Level))[: Level.MISSING] + _PRIOR_PAIRS * _PRIOR
        rates[field, : Level.MISSING] = counts / counts.sum()
    return rates


def _allow_errors(rates: Floats, agreement: Agreement, best: Index, related: Floats) -> None:
    """Sets how often a lasting field conflicts in a link.

    Careless records have errors in most fields, both small and large. Conflicts beyond that are relatives'.
    """
    conflicts = agreement.conflicts[best]
    seen = _rates(agreement.levels[best], related)[:, Level.MIXED : Level.MISSING]
    others = conflicts.sum(axis=1, keepdims=True) - conflicts
    lone = (related @ (conflicts & (others == 0))) / (related @ (others == 0) + 1)
    slips = rates[:, Level.NEAR : Level.MIXED].sum(axis=1).mean() if len(rates) else 0
    for field in np.flatnonzero(agreement.lasting):
        rest = np.sort(np.delete(lone, field))
        usual = min(6 * rest[(len(rest) - 1) // 2], slips) if len(rest) else slips / 2
        allowed = min(
            seen[field].sum(), max(usual, _PROSE_ERRORS if agreement.prose[field] else _FEWEST_ERRORS)
        )
        rates[field, Level.MIXED : Level.MISSING] = seen[field] * allowed / seen[field].sum()


def _relatives(agreement: Agreement, rates: Floats, best: Index, related: Floats, links: float) -> Floats:
    """For each pair, the log odds of relatives against one person."""
    levels, rates = agreement.levels[:, agreement.lasting], rates[agreement.lasting]
    errors = rates[:, Level.MIXED : Level.MISSING].sum(axis=1)
    ratios = np.zeros((len(rates), len(Level)))  # of a level's chance if the values differ to that in a link
    ratios[:, Level.NEAR : Level.MIXED] = _RELATIVES_ALIKE / rates[:, Level.NEAR : Level.MIXED]
    ratios[:, Level.MIXED : Level.MISSING], ratios[:, Level.MISSING] = 1 / errors[:, None], 1
    ratios = ratios[np.arange(len(rates)), levels]
    conflicts = agreement.conflicts[best][:, agreement.lasting]
    bits = np.uint64(1) << np.arange(len(rates), dtype=np.uint64)
    patterns, index = np.unique(conflicts @ bits, return_inverse=True)
    counts, odds = np.bincount(index, related), np.full(len(levels), 1e-300)
    for at in np.argsort(-counts)[:_KINDS_OF_RELATIVE]:
        if (fields := patterns[at] & bits != 0).any():
            excess = max(counts[at] - links * errors[fields].prod(), 0)
            odds += excess / (links + 1) * ratios[:, fields].prod(axis=1)
    return np.asarray(np.log(odds))
