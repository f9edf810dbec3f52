"""What an audit found."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from vfl.audit.attack import Attack, Secret

__all__ = ["SIDE_KNOWLEDGE", "Attack", "Finding", "Interval", "Secret", "strongest"]

Interval = tuple[float, float]
SIDE_KNOWLEDGE = "side knowledge"  # the name of the attacks that read no message


@dataclass(frozen=True)
class Finding:
    """One attack by one party on another. `score` is None where the attack had no input, and was not tried.

    A score is an AUC for labels, a mean R² for features, the R² of the rows that were read for embeddings,
    and for integrity the share of rows turned.
    `floor` is what the same attacker scores with the same side knowledge and no messages.
    """

    attack: Attack
    attacker: str
    victim: str
    score: float | None
    floor: float | None
    rows: int  # that were scored
    accuracy: float | None = None  # where there are more than two classes
    columns: dict[str, float] = field(default_factory=dict)  # each feature's R²
    interval: Interval | None = None  # of the score, where that is a mean over seeds


def strongest(findings: Iterable[Finding], secret: Secret, attacker: str | None = None) -> Finding | None:
    """None if no attack was tried. Of scores equal but for rounding, the first, so the floor wins a tie."""
    wanted = (f for f in findings if f.attack.secret == secret and attacker in (None, f.attacker))
    scored = [(finding, finding.score) for finding in wanted if finding.score is not None]
    if all(finding.attack.name == SIDE_KNOWLEDGE for finding, _ in scored):
        return None
    best = max(score for _, score in scored)
    return next(finding for finding, score in scored if score >= best - 1e-5)
