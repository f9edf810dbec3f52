"""Who learns what from a profile."""

from collections.abc import Sequence

from parties.net import Roster
from vfl.plan.batch_rule import QUIET_ROWS_PER_UNIT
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
from vfl.plan.terms import Terms
from vfl.runtime.division import Division, disclose_division
from vfl.runtime.rows import disclose_alignment
from vfl.runtime.sharing import DRIFT
from vfl.statistics import counts, gram
from vfl.statistics.pair import trust


def disclose(
    terms: Terms, roster: Roster, sharing: Sequence[str], division: Division, has_periods: bool
) -> Disclosure:
    """`sharing` are the parties that share statistics."""
    active, partners = f'"{roster.active}"', [name for name in roster.passives if name in sharing]
    facts = disclose_alignment(terms, roster, division.common.method)
    facts += disclose_division(roster, division.told, division.common.has_repeats)
    facts += passives_learn(roster, f"Which common rows have a label{', and their periods' * has_periods}.")
    everyone = (
        "Whether each party shares statistics or sets allow_small_batches, "
        "and how many columns and numbers it "
        "has. The VIF of each of its own numbers, which says how well all parties' other numbers together "
        "predict that one. Where a partner has a single number, that tells the size of their correlations."
    )
    facts.append(Fact(EVERYONE, everyone))
    if roster.active in sharing:
        facts += counts.disclose(roster) + passives_learn(
            roster,
            f"The correlation of each of its numbers with each of {active}, "
            "named if that party shares names.",
        )
    else:
        facts.append(
            Fact(
                Topic.LABELS,
                f"{active} does not share statistics, so no label's value bears on what is opened.",
            )
        )
    if partners:
        columns = (
            f"{active} learns statistics of each column of {names(partners)}. "
            'Taking "statistics" out of their share closes that.'
        )
        facts += active_learns(
            roster,
            f"For each column of {names(partners)}: its kind, its share of missing values, its VIF, "
            "the rows of "
            "each class in each bin, and its correlation with every number of its own or of a party that "
            "shares. "
            "Where names are shared too, the column's name and the edges or categories of its bins.",
            DRIFT,
        )
    else:
        columns = (
            f"No partner shares statistics, so {active} learns only how many columns they have, "
            "and what its own VIFs tell."
        )
    caveats = limits(
        "Each correlation is an exact equation in a partner's column, and a VIF is one in several. "
        "So they are "
        f"worked out only with {QUIET_ROWS_PER_UNIT} people for each number, "
        "unless all set allow_small_batches. A "
        "number that singles out one row, or a rare class, still shows a partner's values in those rows.",
        gram.ITERATES,
        *trust(roster),
    )
    return Disclosure.of("Who learns what: a profile", [*facts, Fact(Topic.COLUMNS, columns), *caveats])
