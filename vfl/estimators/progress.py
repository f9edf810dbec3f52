"""Shows the parties' events to their user: progress on standard error, notices as warnings."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from rich import progress as bars
from rich.console import Console

from parties.runners import Observer
from vfl.objectives.metrics import TITLES
from vfl.plan.disclosure import summary_text
from vfl.plan.events import Disclosed, Epoch, Notice, Progress, StopAsked, StopTraining
from vfl.plan.events import VflWarning as VflWarning

_LINES = 10  # where there is no terminal, at most this many epochs get a line


class Warnings(list[str]):
    """An observer that keeps the text of each warning shown."""

    def __call__(self, party: str, event: object) -> None:
        if isinstance(event, Notice):
            self.append(_warning(party, event))


def _warning(party: str, notice: Notice) -> str:
    return f"{party}: {notice.text}"


@contextmanager
def watch(leader: str, callbacks: Sequence[Observer] = (), show: bool | None = None) -> Iterator[Observer]:
    """An observer for a runner. The progress shown is that of the party `leader`."""
    if show is None:
        show = sys.stderr.isatty() or "ipykernel" in sys.modules
    with ExitStack() as stack:
        display = _Display(stack) if show else None

        is_stopping = was_asked = False

        def observe(party: str, event: object) -> bool:
            nonlocal is_stopping, was_asked
            if isinstance(event, StopAsked):
                was_asked = True
                return is_stopping
            if isinstance(event, Notice):
                warnings.warn(_warning(party, event), VflWarning, stacklevel=2)
            elif display and party == leader:
                display.show(event)
            for callback in callbacks:
                try:
                    callback(party, event)
                except StopTraining:
                    is_stopping = True
            return is_stopping

        yield observe
        if is_stopping and not was_asked:
            warnings.warn(
                "This runner cannot stop a run, so StopTraining had no effect.", VflWarning, stacklevel=2
            )


class _Display:
    def __init__(self, stack: ExitStack) -> None:
        self._console = Console(stderr=True, force_jupyter=False, markup=False, highlight=False)
        self._live = sys.stderr.isatty()
        self._stage = ""
        self._bar = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TimeElapsedColumn(),
            bars.TextColumn("{task.fields[metrics]}", markup=False),
            console=self._console,
            transient=True,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task("Starting", total=None, metrics="")
        if self._live:
            stack.enter_context(self._bar)

    def show(self, event: object) -> None:
        if isinstance(event, Progress):
            if event.stage != self._stage:
                self._stage = event.stage
                self._bar.remove_task(self._task)
                self._task = self._bar.add_task(event.stage, total=event.total, metrics="")
                self._line(f"{event.stage}...")
            self._bar.update(self._task, completed=event.done)
        elif isinstance(event, str):  # a runner's word on its links
            self._console.print(event, soft_wrap=True)
        elif isinstance(event, Disclosed):
            self._console.print(summary_text(event.summary), end="\n\n", soft_wrap=True)
        elif isinstance(event, Epoch):
            epoch = int(event.row["epoch"])
            metrics = [f"epoch {epoch}/{event.total}"]
            metrics += [f"{k} {event.row[k]:.4g}" for k in ("loss", *TITLES) if k in event.row]
            self._bar.update(self._task, metrics="  ".join(metrics))
            if epoch % -(-event.total // _LINES) == 0:
                self._line("  " + "  ".join(metrics))

    def _line(self, text: str) -> None:
        if not self._live:
            self._console.print(text, soft_wrap=True)
