"""`vfl bench effectiveness`."""

from vfl.cli import trials
from vfl.cli.arguments import AsJson, NoAs, emit, listed, say


def command(
    data: trials.Data = None,
    parts: trials.Parts = "pretrain,semi_supervised,alone",
    rows: trials.Rows = 30_000,
    seeds: trials.Seeds = 5,
    only: NoAs = None,
    as_json: AsJson = False,
) -> None:
    """What pre-training, semi-supervised training, distillation and transfer gain from unaligned rows."""
    from vfl.bench.effectiveness import run

    result = run(data, listed(parts), rows, seeds, say if as_json else print)
    if as_json:
        emit(result)
