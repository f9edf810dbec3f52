"""The `vfl` command. Each module here with a function `command` is one subcommand."""

import importlib
import os
import pkgutil
import signal
import sys
import warnings
from typing import Annotated, NoReturn

import typer

import vfl
from parties.errors import VflError

_FIRST = ["demo", "check", "align", "profile", "train", "evaluate", "predict", "serve", "keygen"]


def application(package: str = __name__) -> typer.Typer:
    module = importlib.import_module(package)
    app = typer.Typer(
        help=vfl.__doc__ if package == __name__ else module.__doc__,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,  # they would print local variables, which hold secrets
        rich_markup_mode=None,
    )
    found = pkgutil.iter_modules(module.__path__)
    for entry in sorted(found, key=lambda entry: [*_FIRST, entry.name].index(entry.name)):
        if entry.ispkg:
            app.add_typer(application(f"{package}.{entry.name}"), name=entry.name)
        elif command := getattr(importlib.import_module(f"{package}.{entry.name}"), "command", None):
            app.command(entry.name)(command)
    return app


def main() -> None:
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # idle torch threads would spin on needed cores
    app = application()
    app.callback()(_options)
    warnings.showwarning = lambda message, *details, **more: print(f"Warning: {message}", file=sys.stderr)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that peers are told, as after Ctrl-C
    try:
        app(prog_name="vfl")
    except VflError as error:
        print(f"Error: {error}", file=sys.stderr)
        _leave(error.exit_status, error)
    except MemoryError as error:
        print("Error: this machine ran out of memory. Use fewer rows or columns.", file=sys.stderr)
        _leave(1, error)
    except SystemExit as stop:
        if stop.code == 130:
            print("Interrupted.", file=sys.stderr)
            _leave(130, stop)
        raise


def _leave(status: int, error: BaseException | None) -> NoReturn:
    """Exits at once: a party's thread may be deep in a computation that nobody needs any more."""
    while error and not hasattr(error, "__notes__"):
        error = error.__context__  # Typer wraps an interruption
    for note in getattr(error, "__notes__", ()):
        print(note, file=sys.stderr)
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"vfl {vfl.__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass
