"""From a file, a DataFrame or an array to a `Table`."""

from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa

from parties.data.limits import MAX_THREADS
from parties.data.names import quoted
from parties.data.parse.cells import Collector, MissingValues
from parties.data.parse.columns import FEW, Column, PendingColumn, keep_sole_feature
from parties.data.parse.ids import combine, duplicate_error, exact_text, group_ids, id_notes, representatives
from parties.data.parse.labels import PendingLabels
from parties.data.parse.row_columns import kind_of
from parties.data.parse.styles import Styles
from parties.data.parse.table import Table
from parties.data.prepare.preprocessor import Preprocessor
from parties.data.read.source import Source
from parties.data.spec import IdRules, TableSpec
from parties.data.vectors import Rows, concatenate, matches, nullify, to_numpy
from parties.errors import InputError
from parties.workers import cores


def load(
    data: Any,
    spec: TableSpec,
    rules: IdRules,
    *,
    name: str,
    ids: Any = None,
    labels: Any = None,
    preprocessor: Preprocessor | None = None,
    to_train: bool = False,
    among: Table | None = None,
) -> Table:
    """Reads party `name`'s table: a path, a DataFrame, or an array with `ids` (and `labels`) beside it.

    With a `preprocessor`, only the columns that it uses are read, as the kinds that training decided.
    The label and the keyed columns may then be absent, unless the table is `to_train` on further.
    A few rows are read as if they stood `among` a table's, which shows how numbers and dates are written.
    """
    learned = preprocessor.styles if preprocessor else {}
    source = Source(data, spec, name, ids, labels, learned.get("encoding"))
    to_train = to_train or preprocessor is None
    label = _label_positions(source, required=to_train)
    wanted, left_out, keyed = _choose_columns(source, spec, label, preprocessor, to_train=to_train)
    missing = MissingValues(spec)
    collectors = {
        p: Collector(missing, spec.decimal, numeric=k != "category") for p, (_, k) in wanted.items()
    }
    collectors |= {p: Collector(missing, None, numeric=False, label=True) for p in label}
    id_text, stored = _gather(source, collectors)
    canonical, representative = _identify(source, spec, rules, id_text)
    if canonical.null_count == len(canonical) and not preprocessor:
        raise InputError(f"{source.name}: every ID is blank or repeated. Check id_column.")
    if late := {p: Collector(missing, None, numeric=False) for p, c in collectors.items() if c.must_reread}:
        _gather(source, late)
        collectors |= late

    # In training, rows that cannot match have no say in a column's kind. A row of units is one of them.
    unused = None
    if canonical.null_count and not preprocessor:
        unused = representative < 0 if spec.duplicates == "keep" else to_numpy(canonical.is_null(), np.bool_)
    styles = Styles(source, spec, learned, among.styles if among is not None else {})
    pending: dict[int, PendingColumn] = {}
    for position, (column, kind) in wanted.items():
        collector = collectors[position]
        pending[position] = PendingColumn(column, collector.finish(unused), kind, missing, spec.date_order)
        styles.add_evidence(pending[position].parses, collector.mark)
    found = []
    for p in label:
        unread = PendingLabels(source.header.names[p], collectors[p].cells(unused), stored[p], missing)
        found.append(unread.finish(source, styles))
        source.notes += unread.notes(source.name, found[-1]) if to_train else []
    # Only now, with the evidence of all columns, can an ambiguous one be read.
    columns = left_out | {position: pending.pop(position).finish(source, styles) for position in wanted}

    by_key = {key: columns.pop(position) for key, position in keyed.items()}
    ordered = keep_sole_feature([columns[position] for position in sorted(columns)], source)
    first, more = next(iter(found), None), tuple(found[1:])
    table = Table(
        source, spec, rules, id_text, canonical, representative, ordered, first, styles.known(), by_key, more
    )
    if not to_train:  # any row may be scored
        table.row_columns.exposures(np.arange(len(table)))
    if preprocessor is None:
        _check_named(table)
    source.notes += preprocessor.surprises(table) if preprocessor else []
    return table


def _choose_columns(
    source: Source, spec: TableSpec, label: list[int], preprocessor: Preprocessor | None, *, to_train: bool
) -> tuple[dict[int, tuple[str, str | None]], dict[int, Column], dict[str, int]]:
    """The columns to read, those that need no reading, and where the keyed ones are among the first."""
    if preprocessor is None:
        wanted, left_out = _training_columns(source, spec, label)
    else:
        wanted, left_out = _prediction_columns(source, preprocessor), {}
    keyed = _row_positions(source, spec, label, required=to_train)
    if preprocessor and to_train and not preprocessor.block:
        _check_same_features(source, spec, label, preprocessor, set(keyed.values()))
    wanted |= {p: (source.header.names[p], kind_of(key, spec)) for key, p in keyed.items()}
    return wanted, left_out, keyed


def _label_positions(source: Source, *, required: bool) -> list[int]:
    if not (required or all(map(source.header.matches, source.label_names))):
        return []
    return [source.header.find(name, "label_column names") for name in source.label_names]


def _row_positions(source: Source, spec: TableSpec, label: list[int], *, required: bool) -> dict[str, int]:
    """New rows need only their exposure. Labelled ones keep their weights and events, if they have any."""
    header, named = source.header, spec.row_columns
    if not required:
        kept = ("weight_column", "event_column") if label else ()
        named = {
            k: n for k, n in named.items() if k == "exposure_column" or (k in kept and header.matches(n))
        }
    return {key: header.find(name, f"{key} names") for key, name in named.items()}


def _check_same_features(
    source: Source, spec: TableSpec, label: list[int], earlier: Preprocessor, keyed: set[int]
) -> None:
    """A model that is trained further keeps its columns, whatever the table and its keys now offer."""
    header, offered = source.header, _training_columns(source, spec, label)[0].keys() - keyed
    for encoder in earlier.needed:
        if offered.isdisjoint(header.matches(encoder.name)):
            raise InputError(
                f"{source.name}: init uses {quoted(encoder.name)}, which is now dropped or has another role. "
                "Keep it as a feature, or start afresh."
            )
    known = {position for step in earlier.steps for position in header.matches(step.name)}
    for position in sorted(offered - known):
        source.notes.append(
            f"Left out {quoted(header.names[position])}: init was trained without it. Start afresh to use it."
        )


def _check_named(table: Table) -> None:
    for name in (name for names in table.spec.reasons.values() for name in names):
        table.origin.header.find(name, "reasons names")
    kinds = {column.name: column.kind for column in table.columns}
    for name in table.directions:
        if kinds.get(name, "category") == "category":
            raise InputError(
                f"{table.source}: monotone names {quoted(name)}, which is no feature with ordered values. "
                "Remove it there, or make it a number in types."
            )


def _training_columns(
    source: Source, spec: TableSpec, label: list[int]
) -> tuple[dict[int, tuple[str, str | None]], dict[int, Column]]:
    """By position: the name and any forced kind of each feature, and the columns that need no reading."""
    header = source.header
    dropped = {p for name in spec.drop for p in header.matches(name) or [header.find(name, "drop names")]}
    kinds = {header.find(name, "types names"): kind for name, kind in spec.types.items()}
    if kinds.keys() & label:
        raise InputError(f"{source.name}: types cannot name the label. Use task to say what it is.")
    wanted: dict[int, tuple[str, str | None]] = {}
    left_out = {}
    for position, name in enumerate(header.names):
        if position in source.id_positions or position in label:
            continue
        if position in dropped:
            left_out[position] = Column(name, "dropped", reason="the job drops it")
        elif source.is_unnamed(position) and position not in kinds:
            left_out[position] = Column(f"column {position + 1}", "dropped", reason="it has no name")
        elif source.reader.header[position] in source.hints.index and position not in kinds:
            left_out[position] = Column(name, "id", reason="it is part of pandas' index")
        else:
            header.find(name, "is a feature")  # refuses a name that occurs twice
            wanted[position] = (name, kinds.get(position) or source.declared_kind(position))
    return wanted, left_out


def _prediction_columns(source: Source, preprocessor: Preprocessor) -> dict[int, tuple[str, str | None]]:
    preprocessor.check_inputs(source.name, source.inputs)
    preprocessor.check_array(source.name, source.row_shape, whole=source.array is not None)
    wanted: dict[int, tuple[str, str | None]] = {}
    for encoder in preprocessor.needed:
        position = source.header.find(encoder.name, "the model was trained on. Add it")
        if position in wanted:
            raise InputError(
                f"{source.name} has one column for both {quoted(wanted[position][0])} and "
                f"{quoted(encoder.name)}, which the model was trained on. Add the other."
            )
        wanted[position] = (encoder.name, encoder.kind)
        if encoder.kind == "number":  # the model learned from the counts that periods are stored as
            source.hints.periods.pop(source.reader.header[position], None)
    return wanted


def _gather(source: Source, collectors: Mapping[int, Collector]) -> tuple[list[pa.Array], list[pa.DataType]]:
    """Fills the collectors. Gives the ID columns as text, and the type in which each column is stored."""
    chunks: dict[int, list[pa.Array]] = {position: [] for position in source.id_positions}
    stored: list[pa.DataType] = []
    plain: dict[int, str | None] = {}
    start = 0

    def collect(share: list[int], batch: list[pa.Array]) -> None:
        for position in share:
            collectors[position].add(batch[position])

    threads = min(cores(), MAX_THREADS)
    shares = [list(collectors)[first::threads] for first in range(threads)]
    with ThreadPoolExecutor(threads) as pool:
        collecting: list[Future[None]] = []
        for batch in source.batches(plain):  # parsed while the batch before is converted
            for position, texts in chunks.items():
                texts.append(exact_text(source, position, batch[position], start))
            start += len(batch[0])
            stored = [column.type for column in batch]
            _finish(collecting)
            plain |= {p: collector.mark for p, collector in collectors.items() if collector.is_plain}
            if len(batch[0]) > FEW:
                collecting = [pool.submit(collect, share, batch) for share in shares]
            else:  # as in a request, which takes less than a thread's start
                collect(list(collectors), batch)
        _finish(collecting)
    return [concatenate(texts) for texts in chunks.values()], stored


def _finish(tasks: list[Future[None]]) -> None:
    for task in tasks:
        task.result()


def _identify(source: Source, spec: TableSpec, rules: IdRules, text: list[pa.Array]) -> tuple[pa.Array, Rows]:
    def refuse(first: int, second: int) -> InputError:
        parts = [column[second].as_py() for column in text]
        return duplicate_error(source.name, parts, source.row_number(first), source.row_number(second))

    ids = combine(text, rules)
    representative = representatives(group_ids(ids), spec.duplicates, refuse)
    kept = nullify(ids, representative != np.arange(len(ids)))
    left_out = 0 if spec.duplicates == "keep" else kept.null_count - ids.null_count
    source.notes += id_notes(source.name, spec.duplicates, ids.null_count, left_out)
    if len(ids) > FEW and (matches(ids[:1000], r"^[1-9]\d{14}0{2,}$").all()):
        source.notes.append(
            f"{source.name}: the IDs have only zeros after their 15th digit, as if a spreadsheet had rounded "
            "them. If so, export them again from their source, as text."
        )
    return kept, representative
