"""Self-contained pages. Every value is escaped, and a page may load and run nothing."""

import base64
import datetime
import hashlib
import json
import math
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from parties.errors import InputError
from parties.files import write_atomically

FORMAT = 1  # of the JSON beside a page


def templates(package: str = "vfl.review") -> jinja2.Environment:
    """A package's own templates, beside the style and the charts that all pages use."""
    loaders = [jinja2.PackageLoader(name) for name in (package, "vfl.review")]
    found = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    found.filters["cell"] = cell
    return found


def render(environment: jinja2.Environment, name: str, **values: object) -> str:
    style = environment.get_template("style.css").render()
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    made = {
        "date": datetime.date.today(),
        "version": sys.modules["vfl"].__version__,
        "style": style,
        "digest": digest,
    }
    return environment.get_template(name).render(made | values)


def cell(value: object) -> str:
    """A value as a table shows it."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "–"
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    if isinstance(value, int) or 1000 <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value:.2g}" if 0 < abs(value) < 0.001 or abs(value) >= 1e15 else f"{value:.3f}"


def records(frame: Any) -> list[dict[str, object]]:
    """A DataFrame with its index as JSON, which has no NaN."""
    named = frame.reset_index(drop=frame.index.names == [None])
    return [{str(key): plain(value) for key, value in row.items()} for row in named.to_dict("records")]


def plain(value: object) -> object:
    if isinstance(value, Mapping):
        return {key: plain(each) for key, each in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


def check_folder(folder: Path) -> None:
    """Before the long work, and not after it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"Cannot write in {folder}: {error.strerror}. Choose another folder.") from error


def write_report(folder: Path, name: str, result: Mapping[str, object], page: str) -> str:
    """Writes NAME.json and NAME.html. Returns a sentence that says so."""
    write_atomically(folder / f"{name}.json", json.dumps({"format": FORMAT, **result}, indent=1).encode())
    write_atomically(folder / f"{name}.html", page.encode(errors="replace"))
    return f"The page is {folder / name}.html, and the figures are in {folder / name}.json."
