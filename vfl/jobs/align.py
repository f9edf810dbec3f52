"""`vfl align`: from each party's file to its common rows, in bounded memory and without torch."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

import psi
from parties import data
from parties.data.links import LINKS, links_table, write_links
from parties.data.parse.ids import id_terms
from parties.data.read.database import file_of
from parties.data.spooled import SpooledTable, load_spooled
from parties.errors import InputError
from parties.files import write_atomically
from parties.net import Network, Roster
from parties.party import Holder
from parties.runners import Observer
from parties.workers import limit_threads, peak_memory
from vfl.plan.events import Notice, Progress
from vfl.plan.options import to_json
from vfl.runtime.dealer import call_dealer, dealer_program
from vfl.runtime.party import barrier, open_party

if TYPE_CHECKING:
    from vfl.jobs.job import Job

ALIGNED = "aligned.csv"
DISCLOSURE = "alignment.txt"


@dataclass(frozen=True)
class AlignSpec:
    """What one party needs to align its file."""

    party: Holder
    terms: psi.Terms
    rules: data.IdRules
    folder: Path
    count_only: bool


@dataclass(frozen=True)
class Outcome:
    common: int
    rows: int
    method: str
    seconds: float
    bytes_sent: int
    peak_memory: int


def run(
    job: "Job",
    out: Path,
    *,
    only: str | None = None,
    count_only: bool = False,
    observe: Observer | None = None,
) -> dict[str, Any]:
    """Aligns every party of the job, or the one named by `only`, and returns the report."""
    if "align" not in job.estimator().parameter_names():
        raise InputError(
            f'model = "{job.model}" aligns no rows: its parties hold the same columns about other people. '
            "Use vfl train, or another model."
        )
    roster, agreed, runner = job.roster, job.estimator().terms(), job.runner(only)
    terms = replace(agreed.align, top_k=1)  # a file has one row for each link
    terms.check_run(len(roster.holders), count_only)
    if observe and terms != agreed.align:
        observe(
            only or roster.active, Notice("top_k applies to training. These files are linked one to one.")
        )
    if only is None:
        roster = Roster(roster.active, roster.passives)
    elif only == roster.dealer:
        dealt = runner.run(roster, {only: partial(dealer_program, "align", False)}, observe)
        return {"bytes_sent": {only: dealt[only].bytes_sent}}
    parties = [job.party(name) for name in roster.holders if only in (None, name)]
    holders = [party for party in parties if isinstance(party, Holder)]
    _check_targets(holders, out, roster.active if terms.method == "fuzzy" else None)
    programs = {
        party.name: partial(align_party, AlignSpec(party, terms, agreed.ids, out / party.name, count_only))
        for party in holders
    }
    outcomes = runner.run(roster, programs, observe)
    first = next(iter(outcomes.values()))
    return {
        "method": first.method,
        "rows": {"aligned": first.common},
        "rows_read": {name: outcome.rows for name, outcome in outcomes.items()},
        "seconds": {"align": max(outcome.seconds for outcome in outcomes.values())},
        "bytes_sent": {name: outcome.bytes_sent for name, outcome in outcomes.items()},
        "peak_memory": {name: outcome.peak_memory for name, outcome in outcomes.items()},
        "disclosure": psi.disclosure(terms, len(roster.holders), first.method, count_only),
    }


def align_party(spec: AlignSpec, net: Network) -> Outcome:
    """A data holder's whole program."""
    party, terms, began = spec.party, spec.terms, time.perf_counter()
    with ExitStack() as stack:
        stack.enter_context(limit_threads(party.threads))
        net.notify(Progress("Reading"))
        table = stack.enter_context(load_spooled(party.data, party.spec, spec.rules, name=party.name))
        terms.check_size(party.name, len(table.ids.digests))
        matched = party.match_columns if terms.method == "fuzzy" else ()
        fields = table.text(matched) if matched else None
        for note in table.notes:
            net.notify(Notice(note))
        agreed = {"align": to_json(terms), "ids": to_json(spec.rules), "count_only": spec.count_only}
        agreed |= id_terms(len(party.spec.id_columns), exact=terms.method != "fuzzy")
        workers = stack.enter_context(open_party(net, party, "align", agreed, folder=spec.folder)).workers
        call_dealer(net, runs=0)
        net.notify(Progress("Aligning"))
        if spec.count_only:
            common, method = psi.count(net, table.ids, terms, workers), "ecdh"
            for note in table.spelling_notes() if common < len(table.ids.digests) else ():
                net.notify(Notice(note))
        else:
            try:
                alignment = psi.align(net, table.ids, terms, workers, fields=fields)
            except psi.OverlapError as error:
                raise error if matched else psi.OverlapError(f"{error} {table.id_hint()}") from None
            common, method = len(alignment.positions), alignment.method
            for note in [*alignment.notes, *(table.spelling_notes() if alignment.is_partial else ())]:
                net.notify(Notice(note))
            _write(spec, net, table, alignment)
    return Outcome(
        common, table.rows.rows, method, time.perf_counter() - began, net.bytes_sent, peak_memory()
    )


def _write(spec: AlignSpec, net: Network, table: SpooledTable, alignment: psi.Alignment) -> None:
    def batches() -> Iterator[pa.RecordBatch]:
        yield from table.rows.take(alignment.positions)
        with net.phase("finish"):
            barrier(net)  # no party replaces its earlier file until all have written the new one

    net.notify(Progress("Writing"))
    data.write_csv(batches(), spec.folder / ALIGNED)
    write_links(spec.folder, _links(table, alignment))
    sentences = psi.disclosure(spec.terms, len(net.roster.holders), alignment.method)
    write_atomically(spec.folder / DISCLOSURE, "".join(f"{line}\n" for line in sentences).encode())


def _links(table: SpooledTable, alignment: psi.Alignment) -> pa.Table | None:
    if alignment.strengths is None:
        return None
    ids = pa.Table.from_batches(
        batch.select(table.origin.id_positions) for batch in table.rows.take(alignment.positions)
    )
    return links_table(ids.column_names, ids.columns, alignment.strengths)


def _check_targets(parties: list[Holder], out: Path, linker: str | None) -> None:
    inputs = {file_of(party.data) for party in parties}
    for party in parties:
        for name in (ALIGNED, LINKS) if party.name == linker else (ALIGNED,):
            if (target := out / party.name / name).resolve() in inputs:
                raise InputError(f"{target} is a party's data, and would be replaced. Choose another --out.")
