"""Who learns what of the people, under reveal = "count"."""

from parties.net import Roster
from vfl.mpc import metrics
from vfl.plan.disclosure import EVERYONE, Fact, Topic, active_learns, limits, names, passives_learn
from vfl.plan.terms import Terms


def disclose(terms: Terms, roster: Roster) -> list[Fact]:
    active, passive = f'"{roster.active}"', names(roster.passives)
    summary = (
        "In training, each party learns how many people the other has and how many they share, and not who "
        f"they are. In scoring, {passive} learns how many IDs are asked about, and not which, nor whether it "
        f"holds them. But {active} learns whether {passive} holds each ID that it scores, so by scoring its "
        f"training IDs it would learn the common ones. max_scores at {passive} can cap that for "
        "each period; by default there is no cap."
    )
    weights = (
        "What P3 opens at the end follows from the common rows alone, and each party knows its own rows. So "
        "it hints at which of them are common: a category's weight shows whether any of its rows are, and a "
        "split that some are. P4 opens nothing of the kind."
    )
    return [
        Fact(Topic.CUSTOMERS, summary),
        Fact(
            EVERYONE,
            "Each party's number of IDs, and the size of the overlap. Not which rows are in it, nor which of "
            "those have a label or are held out for validation.",
        ),
        *active_learns(
            roster,
            f"The validation metrics, to {metrics.PLACES} bits, once, when training ends; "
            "or that under about "
            f"{metrics.FEWEST} validation rows have a label, or all have one class. No validation row's "
            "prediction is opened. The metrics are a few equations in which of its rows are common, and "
            "which of those have a label.",
            f"When it scores: the number of IDs of {passive} and the size of a row, whether each ID that it "
            "asks about is held, and when the table changes. For an ID that is not held, the prediction with "
            "zeros in place of that party's prepared values, which is thrown away.",
        ),
        *passives_learn(
            roster,
            "When rows are scored: how many, and when. A miss runs the same exchange as a hit, though the "
            "active party's own work between two exchanges may take another time. If the active "
            "party's command then fails, as an evaluation does where no ID is held, it may see that.",
        ),
        *limits(
            "The count is a leak. A party that changes one ID between two runs learns whether the other "
            "holds it, and an overlap of nearly none or nearly all of its rows says as much of each.",
            f"The model follows from the common rows, so its predictions tell {active} something of which "
            "they "
            "were, as any model's do of its training rows.",
            *[weights] * terms.level.opens_final_weights,
            f"To score, {active} is sent all of the prepared rows of {passive}, "
            "under a 2048-bit Paillier key "
            "that is fresh for each command and each change of the table. "
            "Whoever breaks that key reads them.",
        ),
    ]
