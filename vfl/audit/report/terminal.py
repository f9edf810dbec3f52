"""Tables of plain text."""

import textwrap
from collections.abc import Mapping, Sequence

from vfl.audit.examination import Audit
from vfl.audit.report import words
from vfl.audit.report.words import (
    INTERVAL,
    NO_LEVEL_STOPS,
    NO_PROOF,
    NOT_RUN,
    NOT_TRIED,
    SCALES,
    SECRETS,
    between,
    figure,
    measures,
)


def table(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """The first `left` columns are set to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (
        "  ".join(cell.ljust(widths[i]) if i < left else cell.rjust(widths[i]) for i, cell in enumerate(row))
        for row in rows
    )
    return "\n".join(line.rstrip() for line in lines)


def comparison(audits: Sequence[Audit], refused: Mapping[str, str] | None = None) -> str:
    """A column for each audit."""
    rows = [["", *(audit.name for audit in audits)]]
    rows += [[name, *cells] for name, cells in measures(audits).items()]
    for secret in words.secrets(audits):
        found, name = [audit.strongest(secret) for audit in audits], f"{SECRETS[secret]}: {SCALES[secret]}"
        rows.append([name, *(figure(finding.score) if finding else NOT_TRIED for finding in found)])
        if audits[0].runs:
            rows.append([f"  {INTERVAL}", *(between(f.interval if f else None) for f in found)])
        rows.append(["  floor", *(figure(finding.floor if finding else None) for finding in found)])
    for name in refused or ():
        for row, cell in zip(rows, [name, NOT_RUN, *[""] * len(rows)], strict=False):
            row.append(cell)
    notes = words.notes(audits, refused) + [words.over_seeds(audits[0])] * bool(audits[0].runs)
    notes += [NO_LEVEL_STOPS] * any(audit.strongest("integrity") for audit in audits)
    scope = audits[0].scope
    notes.append(
        f"Scores are the strongest attack's. The floor is the same attacker with no messages; both know "
        f"{scope.knowledge}. The link is {scope.link}. {NO_PROOF}"
    )
    return "\n".join([table(rows), "", *(textwrap.fill(note, 100) for note in notes)])


def attacks(audit: Audit) -> str:
    """A row for each attack."""
    rows = [["Attack", "by", "on", "score", "floor", INTERVAL]]
    for finding in audit.findings:
        secret = finding.attack.secret
        target = f"{finding.victim}'s {'model' if secret == 'integrity' else secret} ({SCALES[secret]})"
        score = NOT_TRIED if finding.score is None else figure(finding.score)
        figures = score, figure(finding.floor), between(finding.interval)
        rows.append([finding.attack.name, finding.attacker, target, *figures])
    return table([row if audit.runs else row[:-1] for row in rows], left=3)
