"""Real `vfl` commands in processes of their own, forked from one that has imported torch, to save time."""

import json
import multiprocessing
import os
import signal
import sys
from dataclasses import dataclass
from itertools import count

from parties.net import Network
from tests.hosts.processes import eventually

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["vfl.networks.family", "vfl.serving.service", "vfl.cli", "pandas", "pytest"])


@dataclass(frozen=True)
class Trap:
    """Sends the process a signal at its `number`th message of a phase, or of saving a file."""

    phase: str
    number: int
    sent: int = signal.SIGKILL

    def set(self):
        calls, begin, replace = count(1), Network.__init__, os.replace

        def spring(phase):
            if phase == self.phase and next(calls) == self.number:
                os.kill(os.getpid(), self.sent)

        def watched(net, *arguments):
            begin(net, *arguments)
            net.traffic.taps.append(lambda record: spring(record.phase))

        def save(*paths):
            spring("save")
            replace(*paths)
            spring("save")

        Network.__init__, os.replace = watched, save


def _main(arguments, folder, log, trap):
    from vfl.cli import main

    os.chdir(folder)
    for descriptor, suffix in ((1, ".out"), (2, ".err")):
        os.dup2(os.open(log.with_suffix(suffix), os.O_WRONLY), descriptor)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if trap:
        trap.set()
    sys.argv = ["vfl", *arguments]
    main()


class Command:
    def __init__(self, arguments, folder, log, trap):
        self._log = log
        for suffix in (".out", ".err"):
            log.with_suffix(suffix).touch()
        self.process = _FORKS.Process(target=_main, args=(arguments, folder, log, trap))
        self.process.start()
        self.pid = self.process.pid

    @property
    def said(self):
        return self._log.with_suffix(".err").read_text()

    @property
    def report(self):
        """What `--json` prints, once it has."""

        def printed():
            alive, text = self.process.is_alive(), self._log.with_suffix(".out").read_text()
            assert alive or text, self.said
            return text.endswith("\n") and text

        return json.loads(eventually(printed))

    def status(self):
        self.process.join(200)
        assert self.process.exitcode is not None, f"It hangs, after:\n{self.said}"
        assert "Traceback" not in self.said, self.said
        return self.process.exitcode

    def wait_for(self, text, times=1):
        def said_it():
            alive, enough = self.process.is_alive(), self.said.count(text) >= times
            assert alive or enough, self.said
            return enough

        eventually(said_it)

    def send(self, number):
        os.kill(self.pid, number)


class Shell:
    """Starts commands in one folder. `close` ends those that still run."""

    def __init__(self, folder):
        self.folder = folder
        self._commands = []

    def __call__(self, line, trap=None):
        log = self.folder / f"command-{len(self._commands)}"
        self._commands.append(Command(line.split(), self.folder, log, trap))
        return self._commands[-1]

    def each(self, line, names, traps=None):
        """The same command for each party, with its name in place of `{}`."""
        return {name: self(f"{line.format(name)} --as {name}", (traps or {}).get(name)) for name in names}

    def close(self):
        for command in self._commands:
            command.process.kill()
            command.process.join()


def succeed(commands):
    for command in commands.values():
        assert command.status() == 0, "\n".join(other.said for other in commands.values())
