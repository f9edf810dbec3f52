"""What alignment shows to whom, in plain words."""

from psi.fuzzy.compare import KEYS_STEP, LONGEST_WORD
from psi.fuzzy.scores import SHORTLIST
from psi.terms import ECDH_UP_TO, Terms


def disclosure(terms: Terms, parties: int, method: str | None = None, count_only: bool = False) -> list[str]:
    """Sentences for a run of `parties` data holders. `method` is the one used, where that is known yet."""
    method = "ecdh" if count_only else method or terms.method
    if method == "fuzzy":
        return _fuzzy(terms)
    if count_only or terms.hides_rows:
        return [
            "Both parties learn how many IDs each has and how many they share, but not which.",
            "Counts on sets that differ by one ID show whether that ID is shared, so count sparingly.",
        ]
    sentences = [
        "Every party learns the IDs that all parties hold, and how many IDs each party has. "
        "No other ID is shown, nor a hash that a guessed ID could be tested against.",
        "A party that puts a guessed ID in its own file learns whether all the others hold it.",
    ]
    if parties > 2:
        sentences.append(
            "Nobody learns which IDs, or how many, only some of the parties share, unless the active party "
            "colludes with a passive one."
        )
    if terms.min_overlap > 1:
        sentences.append(
            f"With fewer than {terms.min_overlap:,} common IDs the run stops, and all learn their number. "
            + _before_refusal(parties, method)
        )
    return sentences


def _before_refusal(parties: int, method: str) -> str:
    if parties > 2:
        return "The active party has by then seen which they are; the others have not."
    if method == "ecdh":
        return "Neither party learns which they are."
    where = "" if method != "auto" else f"Unless the two sets hold at most {ECDH_UP_TO} IDs together, "
    sentence = (
        f"{where}the party with fewer IDs (the active party, in a tie) has by then seen which they are; "
        'method = "ecdh" prevents that.'
    )
    return sentence[0].upper() + sentence[1:]


def _fuzzy(terms: Terms) -> list[str]:
    by_field = terms.compare == "fields"
    sentences = [
        "Both parties learn how many rows each has, and which of their own rows are linked. No ID, field or "
        "sketch is sent in the clear. A link says that two rows are alike, and can be wrong.",
        f"For each of its rows, the active party learns which of {terms.bands} MinHash bands agree with "
        "which of the passive party's rows, known by random handles. That includes near misses, down to a "
        "single band, so it learns fragments of the match columns of people who are not linked. It can "
        "count the rows that share a fragment, and may piece a name or a date together from several.",
        *(_by_field(terms) if by_field else []),
        "An active party that puts a guessed person in its own file learns whether the passive party has "
        "someone alike, and in what they agree.",
        "The passive party gets its linked rows in the order of a public hash of the active party's IDs. The "
        "active party gets rows that share a band in the order of that hash of the passive party's IDs. "
        "Where IDs can be guessed, as serial numbers can, that order narrows down a row's ID.",
    ]
    if terms.top_k > 1:
        sentences.append(
            f"For each linked row of the active party, the passive party learns up to {terms.top_k} of its "
            "own rows that resemble it, the strongest first, and how many bands agree with each. So it also "
            "learns how many of the active party's rows resemble each of its own."
        )
    if terms.min_overlap > 1:
        sentences.append(
            f"With fewer than {terms.min_overlap:,} links the run stops, and both learn their number. The "
            f"active party has by then seen the agreeing bands{' and words' * by_field}; the passive party "
            "has seen no link."
        )
    return sentences


def _by_field(terms: Terms) -> list[str]:
    return [
        f"Each row of the active party is compared word by word with up to {max(terms.top_k, SHORTLIST)} "
        f"rows that agree with it on {terms.min_bands} bands or more. Of each such row, linked or not, the "
        "active party learns how many words each match column has, which of its own row's words and dates "
        "are in it, spaced alike or not, and at which column and place. So it learns, say, that someone else "
        "of that surname lives at that address. A row keeps its handle, so what several comparisons show of "
        "it adds up, and can be all of it. Raising min_bands shows it fewer such rows. The passive party "
        "cannot see which rows and words are asked about, so it cannot check these bounds.",
        "It also learns which of its words are nearly there, where, and how: but for one character on "
        f"either side (of the first {LONGEST_WORD}), as an initial, as six digits with day and month "
        "exchanged, or by the first or last 8 of 16 or more letters. That leaves few guesses at the other "
        "word. It gets no hash that it could test other words against.",
        "The active party learns how many match columns the passive party has, and whether each looks like "
        "a name, a surname, a date, a year, an address or number, or other text. Each party learns two "
        f"averages of the other's, rounded up to a multiple of {KEYS_STEP}: the words a row that it offers "
        "or asks about, and their near spellings a row. These hint at the length of the texts, and at the "
        "number of near misses.",
    ]
