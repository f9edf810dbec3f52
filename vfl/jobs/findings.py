"""What `vfl check` found, in words."""

import textwrap

from parties.data.names import counted, quoted
from vfl.jobs.check import Findings, Local
from vfl.plan.disclosure import Disclosure, summary_text

_MOST_CLASSES = 20


def describe(found: Findings) -> str:
    """The findings as text, less their problems, which are errors."""
    parts = [summary_text(found.disclosure.summary)]
    parts += [_party(name, party) for name, party in found.parties.items()]
    parts += [str(Disclosure(found.disclosure.title, found.disclosure.sections)), _estimate(found)]
    parts += [_wrap(f"Warning: {note}", "") for note in found.notes]
    return "\n\n".join(filter(None, parts))


def _party(name: str, party: Local) -> str:
    table, target, preprocessor, origin = party.table, party.target, party.preprocessor, party.table.origin
    rows = [(origin.header.names[position], "ID", "compared as text") for position in origin.id_positions]
    if target and table.labels:
        rows += [
            (each.name, "label", f"{target.task}, since {target.reason}") for each in table.label_columns
        ]
        keys = ("exposure_column", "event_column")
        rows += [(table.keyed[key].name, "label", f"the {key}") for key in keys if key in table.keyed]
        if classes := target.classes:
            listed = ", ".join(map(quoted, classes[:_MOST_CLASSES]))
            listed += ", ..." * (len(classes) > _MOST_CLASSES)
            rows.append(("", "", f"classes: {listed}" + " (the positive one)" * (target.task == "binary")))
    for column in preprocessor.columns:
        fate = f"left out: {column.reason}" if column.reason else str(column.treatment)
        rows.append((column.name, column.kind, fate))
    shown = [quoted(row[0])[1:-1] for row in rows]
    width = max(map(len, shown))
    features = len(preprocessor.feature_names)
    lines = [
        f'"{name}": {table.source} ({origin.reader.describe()}), {counted(len(table), "row")}, '
        f"giving {counted(features, 'feature')}",
        *(f"  {text:<{width}}  {kind:<8}  {fate}" for text, (_, kind, fate) in zip(shown, rows, strict=True)),
        _wrap(table.id_hint(), "  "),
        *(_wrap(f"Warning: {note}", "  ") for note in table.notes + preprocessor.notes),
    ]
    return "\n".join(lines)


def _estimate(found: Findings) -> str:
    plan, cost, lines = found.plan, found.estimate, []
    if found.common is not None:
        lines.append(f"  rows: {found.common:,} in common")
    elif cost:
        lines.append("  assuming that all rows match, and that partners elsewhere have tables of this size")
    if plan:
        epochs, rows = counted(plan.epochs, "epoch"), counted(plan.rows, "row")
        lines.append(f"  training: {epochs} over {rows}, in batches of {plan.smallest_batch:,}")
    if cost:
        lines.append(f"  time: {_duration(round(cost.seconds))} on machines like this one, over a fast link")
        lines.append(f"  on {found.link}: {_duration(found.link_seconds)}")
        lines.append(f"  traffic: {_size(cost.bytes)} in all, in {float(f'{cost.rounds:.2g}'):,.0f} rounds")
    lines += [f'  memory: {_size(size)} for "{name}"' for name, size in found.memory.items()]
    return "\n".join(["Rough estimate:", *lines]) if lines else ""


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
