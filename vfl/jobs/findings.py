"""What `vfl check` found, in words."""

import textwrap
from collections.abc import Mapping
from typing import Any

from parties.data.names import counted, quoted
from vfl.plan.disclosure import Disclosure, summary_text

_MOST_CLASSES = 20


def describe(found: Mapping[str, Any]) -> str:
    """The text of `vfl.jobs.check.to_json`, less its problems, which are errors."""
    disclosure = found["disclosure"]
    parts = [summary_text(disclosure["summary"])]
    parts += [_party(name, party) for name, party in found["parties"].items()]
    parts += [
        str(Disclosure(disclosure["title"], disclosure["sections"])),
        _estimate(found),
        *map(_warning, found["notes"]),
    ]
    return "\n\n".join(filter(None, parts))


def _party(name: str, party: Mapping[str, Any]) -> str:
    rows = [(column, "ID", "compared as text") for column in party["id_columns"]]
    if label := party["label"]:
        rows.append((label["name"], "label", f"{label['task']}, since {label['reason']}"))
        if classes := label["classes"]:
            listed = ", ".join(map(quoted, classes[:_MOST_CLASSES])) + ", ..." * (
                len(classes) > _MOST_CLASSES
            )
            rows.append(("", "", f"classes: {listed}" + " (the positive one)" * (label["task"] == "binary")))
    for column in party["columns"]:
        fate = f"left out: {column['left_out']}" if column["left_out"] else column["treatment"]
        rows.append((column["name"], column["kind"], fate))
    shown = [quoted(row[0])[1:-1] for row in rows]
    width = max(map(len, shown))
    features = sum(len(column["features"]) for column in party["columns"])
    lines = [
        f'"{name}": {party["file"]} ({party["read_as"]}), {counted(party["rows"], "row")}, '
        f"giving {counted(features, 'feature')}",
        *(f"  {text:<{width}}  {kind:<8}  {fate}" for text, (_, kind, fate) in zip(shown, rows, strict=True)),
        _wrap(party["id_hint"], "  "),
        *(_wrap(f"Warning: {note}", "  ") for note in party["notes"]),
    ]
    return "\n".join(lines)


def _estimate(found: Mapping[str, Any]) -> str:
    plan, estimate, lines = found["plan"], found["estimate"], []
    if found["common_rows"] is not None:
        lines.append(f"  rows: {found['common_rows']:,} in common")
    elif estimate["seconds"] is not None:
        lines.append("  assuming that all rows match, and that partners elsewhere have tables of this size")
    if plan:
        lines.append(
            f"  training: {counted(plan['epochs'], 'epoch')} over {counted(plan['rows'], 'row')}, "
            f"in batches of {plan['batch_size']:,}"
        )
    if estimate["seconds"] is not None:
        lines.append(f"  time: {_duration(estimate['seconds'])} on machines like this one, over a fast link")
        lines.append(f"  traffic: {_size(estimate['bytes_sent'])} in all")
    lines += [f'  memory: {_size(size)} for "{name}"' for name, size in estimate["memory_bytes"].items()]
    return "\n".join(["Rough estimate:", *lines]) if lines else ""


def _warning(note: str) -> str:
    return _wrap(f"Warning: {note}", "")


def _wrap(text: str, indent: str) -> str:
    return textwrap.fill(
        text, 110, initial_indent=indent, subsequent_indent=indent + "  ", break_on_hyphens=False
    )


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


def _size(count: float) -> str:
    unit, scale = ("GB", 1e9) if count >= 1e9 else ("MB", 1e6) if count >= 1e6 else ("kB", 1e3)
    return f"{float(f'{count / scale:.2g}'):,g} {unit}"
