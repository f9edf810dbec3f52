"""The arguments that `vfl audit` and `vfl bench levels` share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from vfl.cli.arguments import listed

Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Write the page and the JSON here.")]
Labels = Annotated[int, typer.Option("--known-labels", help="Labels that an attacker knows.")]
KnownRows = Annotated[
    int | None,
    typer.Option(help="Rows of each batch whose features an attacker knows; width + 2 by default."),
]
Rows = Annotated[int, typer.Option(help="About how many training rows to attack.")]
Skip = Annotated[
    str, typer.Option(metavar="NAMES", help="Attacks to leave out, such as backdoor,generative.")
]
Attacks = Annotated[
    str | None,
    typer.Option(metavar="NAMES", help="Only these attacks: built in, of an installed package, or all."),
]
Seeds = Annotated[int, typer.Option(help="Runs, each with other validation rows, for means and intervals.")]
Megabits = Annotated[float, typer.Option(help="The speed of the link between parties, in Mbit/s each way.")]
Latency = Annotated[float, typer.Option(help="Its round-trip time.")]


def scope(
    out: Path | None,
    labels: int,
    known_rows: int | None,
    rows: int,
    skip: str,
    megabits: float,
    latency_ms: float,
    attacks: str | None,
    seeds: int,
) -> dict[str, Any]:
    """The keywords of `vfl.audit.Scope`, but for the runner."""
    from vfl.audit import Knowledge, Link
    from vfl.review.pages import check_folder

    knowledge = Knowledge(labels=labels, rows_per_batch=known_rows)
    link = Link(megabits=megabits, latency_ms=latency_ms)
    if out:
        check_folder(out)
    chosen = {"attacks": None if attacks is None else listed(attacks), "skip": listed(skip)}
    return {"knowledge": knowledge, "rows": rows, "link": link, "seeds": seeds, **chosen}
