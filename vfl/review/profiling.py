"""One party's side of a profile of all parties' columns, before any training.

1. The parties align, and say what they share and how many columns they have.
2. Each works out its own missing values, bins and stability at home.
3. Class counts by bin, correlations and variance inflation are worked out on shares.
4. A passive party that shares statistics sends the active party those of step 2.

Assumes:  what `vfl.statistics.pair` does.
Reveals:  what `profile_disclosure` says.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from parties.data import Binned, Preprocessor, Rarity, Table, load
from parties.data.parse.columns import Column
from parties.data.parse.ids import id_terms
from parties.data.read.inputs import ONLY_FOR_MODULES
from parties.errors import InputError
from parties.net import ACTIVE, PASSIVE, Array, AtMost, Json, Message, Network
from parties.net.view import View
from parties.party import Holder
from vfl.objectives.binning import Integers
from vfl.objectives.losses import Floats
from vfl.plan.batch_rule import QUIET_ROWS_PER_UNIT
from vfl.plan.disclosure import Disclosure
from vfl.plan.events import Notice, Progress
from vfl.plan.terms import MAX_BINS, OWN, Terms
from vfl.review.profile_disclosure import disclose
from vfl.runtime.dealer import call_dealer, record_view
from vfl.runtime.division import Division, divide
from vfl.runtime.objective import target_of
from vfl.runtime.party import barrier, open_party
from vfl.runtime.rows import align, check_roles
from vfl.runtime.rowset import Indices
from vfl.runtime.sharing import shared_drift, shared_name
from vfl.statistics import binning, counts, gram
from vfl.statistics.leaks import NEARLY_ALL, leak_warning, separation
from vfl.statistics.pair import Pair


@dataclass(frozen=True, kw_only=True)
class ProfileTerms(Terms):
    trains = False

    bins: Annotated[int, Field(ge=2, le=MAX_BINS)] = 10
    allow_small_batches: bool = field(default=False, metadata=OWN)


@dataclass(frozen=True)
class Offer:
    """What a party tells the others of itself."""

    shares: bool  # its statistics
    accepts_few: bool  # rows, for the equations that correlations are
    columns: Annotated[int, Field(ge=0, le=counts.MAX_COLUMNS)]
    numbers: Annotated[int, Field(ge=0, le=counts.MAX_COLUMNS)]
    names: list[str]  # of those numbers, if it shares statistics and is the active party


@dataclass(frozen=True)
class ColumnProfile:
    name: str
    kind: str
    missing: float  # a share of the common rows
    psi: float | None
    vif: float | None  # 0 stands for infinity, which JSON lacks
    bins: list[str]
    rows: list[int]  # in each bin
    events: list[int] | None = None


@dataclass(frozen=True)
class Profiled:
    """What one party takes from a profile."""

    columns: dict[str, list[ColumnProfile]]  # its own, and what partners share
    correlated: list[tuple[str, str]]  # the party and the name of each row of `correlation`
    correlation: Floats
    facts: dict[str, object]
    notes: list[str]
    disclosure: Disclosure
    view: View | None


OFFERS = Message("profile_offers", ACTIVE | PASSIVE, ACTIVE | PASSIVE, Json(dict[str, Offer], 1 << 24))
LATER = Message("later_period", ACTIVE, PASSIVE, Array(np.uint8))
SHARED = Message("shared_statistics", PASSIVE, ACTIVE, Json(list[ColumnProfile], 1 << 26))


def profile_party(
    terms: ProfileTerms, party: Holder, folder: Path | None, record: bool, net: Network
) -> Profiled:
    terms = replace(terms, partners="all")  # a profile compares the parties on the same rows
    check_roles(terms, net.roster, party)
    net.notify(Progress("Reading"))
    table = load(party.data, party.spec, terms.ids, name=party.name, ids=party.ids, labels=party.labels)
    if not party.preprocess:
        raise InputError(ONLY_FOR_MODULES)
    if table.array is not None or len(table.columns) > counts.MAX_COLUMNS:
        raise InputError(
            f"A profile takes a table of {counts.MAX_COLUMNS:,} columns at most. Profile some at a time."
        )
    view, notes = record_view(net) if record else None, list(table.notes)
    agreed = {**terms.agreed(), **id_terms(len(table.id_text), exact=terms.matches_ids)}
    with open_party(net, party, "profile", agreed, folder=folder) as opened:
        call_dealer(net, 0)
        with net.phase("align"):
            common = align(net, opened.workers, party, table, terms.align)
        net.notify(Progress("Profiling"))
        with net.phase("profile"):
            division = divide(net, table, common, terms)
            if len(division.train) < 2:
                raise InputError(f"Only {len(division.train)} common rows have a label. Bring more.")
            found = _Profiler(net, terms, party, table, division, notes).run(Pair(net, opened.workers))
            barrier(net)
    for note in found.notes:
        net.notify(Notice(note))
    return replace(found, view=view)


class _Profiler:
    def __init__(
        self,
        net: Network,
        terms: ProfileTerms,
        party: Holder,
        table: Table,
        division: Division,
        notes: list[str],
    ) -> None:
        self.net, self.terms, self.table, self.division, self.notes = net, terms, table, division, notes
        self.share, self.everyone = party.spec.share, division.common.places()
        self.train = division.common.places(division.train)
        preprocessor = Preprocessor.fit(table, self.train, Rarity(0.0))
        notes += [note for note in preprocessor.notes if note.startswith("Left out")]
        self.columns = binning.bin_columns(preprocessor, table, self.train, terms.bins)
        self.numbers = [column for _, column in self.columns if column.kind != "category"]
        self.offers = self._exchange_offers()

    def run(self, pair: Pair) -> Profiled:
        net, periods, facts = self.net, self._periods(), dict[str, object]()
        counted = self._count(pair, facts)
        inflation, seen, correlation = self._correlate(pair)
        own = []
        for place, (binned, column) in enumerate(self.columns):
            found = counted[net.name][place] if net.name in counted else None
            own.append(self._describe(binned, column, periods, inflation.get(column.name), found))
        columns = {net.name: own} | self._share(own, counted, periods)
        for name, each in (
            (name, each) for name, profiles in columns.items() for each in profiles if each.events
        ):
            assert each.events is not None
            if separation(np.column_stack([np.subtract(each.rows, each.events), each.events])) >= NEARLY_ALL:
                self.notes.append(
                    leak_warning(each.name) if name == net.name else f"{name}: {leak_warning(each.name)}"
                )
        listed = {
            name: [each.name for each in profiles if each.kind != "category"]
            for name, profiles in columns.items()
        }
        listed.setdefault(net.roster.active, self.offers[net.roster.active].names)
        correlated = [(name, column) for name in seen for column in listed[name]]
        if len(correlated) != len(correlation):
            raise next(iter(net.channels.values())).broke_protocol("its names are not those of its columns")
        facts |= {"Common rows": len(self.everyone), "Rows in the bins": len(self.train)}
        facts["Rows of the two periods"] = (
            " and ".join(f"{len(rows):,}" for rows in periods) or "no periods are set"
        )
        sharing = [name for name, offer in self.offers.items() if offer.shares]
        disclosure = disclose(self.terms, net.roster, sharing, self.division, bool(periods))
        return Profiled(columns, correlated, correlation, facts, self.notes, disclosure, None)

    def _exchange_offers(self) -> dict[str, Offer]:
        net, shares = self.net, "statistics" in self.share
        places = {column.name: place for place, (_, column) in enumerate(self.columns)}
        listed = [
            shared_name(c.name, places[c.name], self.share) for c in self.numbers if shares and net.is_active
        ]
        offers = {
            net.name: Offer(
                shares, self.terms.allow_small_batches, len(self.columns), len(self.numbers), listed
            )
        }
        if not net.is_active:
            net.active.send(OFFERS, offers)
            told = net.active.recv(OFFERS)
            if tuple(told) != net.roster.holders or told[net.name] != offers[net.name]:
                raise net.active.broke_protocol("its offers are not those of this run")
            return told
        for peer in net.passives:
            if list(told := peer.recv(OFFERS)) != [peer.peer]:
                raise peer.broke_protocol("it made an offer for another party")
            offers |= told
            if shares and not self.terms.allow_small_batches:
                equations = told[peer.peer].columns * (self.terms.bins + 1)
                counts.check_equations(peer.peer, equations, self.division.common.ids(self.division.train))
        net.broadcast(OFFERS, offers)
        return offers

    def _periods(self) -> tuple[Indices, ...]:
        """The training rows and the chosen validation rows; or else the halves of any time_column."""
        net, division, rows = self.net, self.division, self.train
        if division.told.is_chosen:
            return rows, division.common.places(division.validation)
        if net.is_active:
            times = self.table.row_columns.times(rows)
            later = (
                np.empty(0, bool)
                if times is None
                else times >= max(np.median(times), np.min(times[times > times.min()], initial=np.inf))
            )
            net.broadcast(LATER, np.packbits(later))
        else:
            packed = net.active.recv(LATER, AtMost((len(rows) + 7) // 8))
            later = np.unpackbits(packed)[: len(rows)].astype(bool)
            if len(later) not in (0, len(rows)):
                raise net.active.broke_protocol("its periods are not those of these rows")
        return (rows[~later], rows[later]) if later.any() else ()

    def _count(self, pair: Pair, facts: dict[str, object]) -> dict[str, Integers]:
        net, size, active = self.net, self.terms.bins + 1, self.net.roster.active
        own = np.empty((len(self.train), len(self.columns)), np.int8)
        for place, (binned, column) in enumerate(self.columns):
            own[:, place] = binned.bins(column, self.train)
        found: dict[str, Integers] = {}
        values: NDArray[np.integer] = own
        if net.is_active:
            target = target_of(self.terms, self.table, self.division.common.places(self.division.labelled))
            values, facts["Event"] = binning.events_of(target, target.encode(self.table, self.train))
            if values.min() == values.max():
                raise InputError(
                    f"{self.table.source}: the profiled rows all have one label. Bring others too."
                )
            found[active] = np.array(
                [binning.own_counts(bins, values.astype(np.int64), size) for bins in own.T]
            )
        offers = {name: self.offers[name] for name in net.roster.passives}
        viewers = {
            name: [name] * self.offers[active].shares + [active] * offer.shares
            for name, offer in offers.items()
        }
        return found | counts.class_counts(
            pair, values, {name: o.columns for name, o in offers.items()}, size, viewers
        )

    def _correlate(self, pair: Pair) -> tuple[dict[str, float], list[str], Floats]:
        """This party's VIFs; the parties whose correlations it may see; and those."""
        net, widths = (
            self.net,
            {name: offer.numbers for name, offer in self.offers.items()},
        )
        x = np.empty((len(self.everyone), len(self.numbers)))
        for place, column in enumerate(self.numbers):
            values = column.values[self.everyone]
            known = np.isfinite(values)
            values = np.where(known, values / max(np.abs(values[known]).max(), 1e-300), 0)
            x[:, place] = np.where(known, values - values[known].mean(), 0)
        x /= np.maximum(x.std(axis=0), 1e-300)
        total, people = sum(widths.values()), self.division.common.people
        accepts_few = all(offer.accepts_few for offer in self.offers.values())
        if total > gram.MAX_COLUMNS:
            self.notes.append(
                f"VIFs and correlations across parties take {gram.MAX_COLUMNS} numbers at most."
            )
        elif people < QUIET_ROWS_PER_UNIT * total and not accepts_few:
            self.notes.append(
                "VIFs and correlations across parties are left out: "
                f"with {total} numbers and only {people:,} "
                "people, they could be solved for a partner's values. Drop columns, "
                "or let every party accept "
                "that with allow_small_batches = true."
            )
        elif total:
            return self._correlate_jointly(pair, x, widths)
        return {}, [net.name], x.T @ x / len(x)

    def _correlate_jointly(
        self, pair: Pair, x: Floats, widths: dict[str, int]
    ) -> tuple[dict[str, float], list[str], Floats]:
        net, roster = self.net, self.net.roster
        joint, sharing = (
            gram.Gram.of(pair, x, widths),
            [name for name, offer in self.offers.items() if offer.shares],
        )
        inflation = joint.variances(np.eye(x.shape[1]), widths).tolist()
        seen = {name: [*[roster.active] * (roster.active in sharing), name] for name in roster.passives}
        seen[roster.active] = list(dict.fromkeys([roster.active, *sharing]))
        opened = joint.correlations({name: parties for name, parties in seen.items() if parties[1:]})
        # A column of one value and blanks has no variance to inflate.
        each = zip(self.numbers, inflation, np.count_nonzero(x, axis=0), strict=True)
        own = {column.name: vif for column, vif, varies in each if varies}
        return own, seen[net.name], x.T @ x / len(x) if opened is None else opened.clip(-1, 1)

    def _describe(
        self,
        binned: Binned,
        column: Column,
        periods: tuple[Indices, ...],
        vif: float | None,
        found: Integers | None,
    ) -> ColumnProfile:
        values, psi, events = column.values[self.everyone], None, None
        if periods:
            first, second = (binned.bins(column, rows) for rows in periods)
            psi = binning.stability(
                np.maximum(np.bincount(first, minlength=len(binned.shares)), 0.5) / len(first), second
            )
        if found is not None:
            binned, found = binning.merged_as(binned, found)
            events = found[:, 1].tolist()
        missing = float(np.mean(values < 0 if column.kind == "category" else np.isnan(values)))
        rows = np.rint(np.array(binned.shares) * len(self.train)).astype(int).tolist()
        return ColumnProfile(
            column.name, column.kind, missing, psi, 0.0 if vif == np.inf else vif, binned.labels, rows, events
        )

    def _share(
        self, own: list[ColumnProfile], counted: dict[str, Integers], periods: tuple[Indices, ...]
    ) -> dict[str, list[ColumnProfile]]:
        net = self.net
        if not net.is_active and self.offers[net.name].shares:
            named, people = "names" in self.share, min((len(np.unique(rows)) for rows in periods), default=0)
            told = [
                replace(
                    each,
                    name=shared_name(each.name, place, self.share),
                    bins=each.bins if named else [f"bin {k + 1}" for k in range(len(each.bins))],
                    events=None,
                    psi=shared_drift(each.psi, people, self.share),
                )
                for place, each in enumerate(own)
            ]
            net.active.send(SHARED, told)
        shared = {}
        for peer in net.passives if net.is_active else ():
            if self.offers[peer.peer].shares:
                told = peer.recv(SHARED)
                if len(told) != self.offers[peer.peer].columns:
                    raise peer.broke_protocol("its statistics are not those of its columns")
                shared[peer.peer] = [_with_counts(each, counted[peer.peer][k]) for k, each in enumerate(told)]
        return shared


def _with_counts(column: ColumnProfile, found: Integers) -> ColumnProfile:
    """A partner's column with the merged counts. It may not know the merges, so its bins are joined here."""
    found = found[found.any(axis=1)]
    into = np.searchsorted(np.cumsum(found.sum(axis=1)), np.cumsum(column.rows))
    bins = [
        "; ".join(text for text, k in zip(column.bins, into, strict=False) if k == place)
        for place in range(len(found))
    ]
    return replace(column, bins=bins, rows=found.sum(axis=1).tolist(), events=found[:, 1].tolist())
