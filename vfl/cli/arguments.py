"""The arguments that several commands take, and where their output goes."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from parties.errors import InputError

JobFile = Annotated[Path, typer.Argument(metavar="JOB", help="The job file.")]
ModelFolder = Annotated[Path, typer.Argument(metavar="DIR", help="The folder that training wrote.")]
As = Annotated[str | None, typer.Option("--as", metavar="NAME", help="Run only this party, over mutual TLS.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]
Data = Annotated[
    list[str] | None,
    typer.Option(
        "--data",
        metavar="NAME=FILE",
        help="A party's rows, in a file or at a database's URL; once for each party.",
    ),
]
JobOption = Annotated[
    Path | None,
    typer.Option("--job", metavar="JOB", help="The job, for addresses and keys; needed with --as."),
]
Fallback = Annotated[
    bool, typer.Option("--fallback", help="Score unmatched rows from the active party's columns alone.")
]
Threshold = Annotated[
    float | None,
    typer.Option(metavar="T", help="Of two classes, predict the second from this probability on."),
]
PeerPythons = Annotated[
    list[Path] | None, typer.Option(metavar="PATH", help="An interpreter that has a peer. May be repeated.")
]


def _refuse_as(only: str | None) -> None:
    if only is not None:
        raise InputError(
            "This command needs every party's data on one machine: it trains again, and scores attacks "
            "against the truth. Run it without --as, on data that may be pooled, such as a made-up sample."
        )


NoAs = Annotated[str | None, typer.Option("--as", hidden=True, callback=_refuse_as)]


def listed(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def say(text: object = "") -> None:
    """Messages go to standard error, which leaves standard output to `--json`."""
    print(text, file=sys.stderr)


def emit(result: object) -> None:
    """Prints the result as JSON. A record, such as a dataclass, becomes an object of its fields."""
    print(json.dumps(result, allow_nan=False, default=vars))
