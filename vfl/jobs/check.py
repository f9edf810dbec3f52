"""`vfl check`: all that can be known of a job before any connection."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import cast

import numpy as np
import pyarrow.compute as pc
import torch

from parties.data import Preprocessor, Rarity, Table, Target, load
from parties.data.names import counted
from parties.data.prepare.rarity import RARE
from parties.data.vectors import Rows, to_numpy
from parties.errors import InputError
from parties.net import Roster
from parties.party import Holder
from parties.runners import Hosts, Site
from parties.workers import machine_memory
from vfl.jobs import cost
from vfl.jobs.job import Job
from vfl.networks import family as networks
from vfl.networks import inference, long_links, scorecard
from vfl.networks.assembly import defaults_for
from vfl.networks.modules.building import layer_widths
from vfl.networks.modules.layers import shapes_of
from vfl.networks.protocols.shares.checks import check_weights
from vfl.networks.protocols.visible import head_inputs
from vfl.networks.rarity import rarity as network_rarity
from vfl.objectives.metrics import loss_of
from vfl.plan.batch_rule import check_batch_rule, default_rows, exposures, plain_widths
from vfl.plan.batches import Grouping, Plan, make_plan
from vfl.plan.disclosure import Disclosure
from vfl.plan.link import Link
from vfl.plan.shapes import ModelShapes
from vfl.plan.terms import Modules, NetworkTerms, ScorecardTerms, Terms
from vfl.runtime.division import RowTerms, disclose_division, effective_rows, row_weights
from vfl.runtime.objective import target_of
from vfl.runtime.rows import SMALL_OVERLAP
from vfl.statistics.binning import bin_columns
from vfl.statistics.counts import check_equations
from vfl.trees.bins import Bins, Ints
from vfl.trees.boosting import check_own_trees, check_sample, few_trees
from vfl.trees.columns import rarity as tree_rarity
from vfl.trees.columns import tree_columns, tree_values
from vfl.trees.shared.cost import memory as shared_memory
from vfl.trees.shared.shapes import Outline, Shapes
from vfl.trees.terms import BoostTerms

_BINNED_ROWS = 2_000


@dataclass(frozen=True)
class Local:
    """One party's table on this machine, prepared as training would, on the rows that may take part."""

    table: Table
    preprocessor: Preprocessor
    target: Target | None
    rows: int
    classes: tuple[int, ...] = ()  # the rows of each
    held_out: int | None = None  # if they are chosen
    worth: float = 1.0  # of a row in the batch rule
    binned: int = 0  # a scorecard's columns, before any is left out for its bins

    @property
    def features(self) -> int:
        return int(np.prod(self.preprocessor.shape))


@dataclass
class Findings:
    terms: Terms
    disclosure: Disclosure
    parties: dict[str, Local] = field(default_factory=dict)
    common: int | None = None  # known only where all files are here
    plan: Plan | None = None
    estimate: cost.Cost | None = None
    link: Link = field(default_factory=Link)
    memory: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # each would stop training

    @property
    def link_seconds(self) -> float:
        return cost.link_seconds(self.estimate, self.terms, self.link) if self.estimate else 0.0


def check(job: Job, only: str | None = None, link: Link | None = None) -> Findings:
    """Checks the job, and the file of every party or of `only`. Nothing is sent or written."""
    estimator, roster = job.estimator(), job.roster
    terms, family = estimator.terms(), estimator.load_family()
    holders = [party for party in job.parties(only) if isinstance(party, Holder)]
    for party in holders:
        family.check(terms, roster, party, estimator.modules_for(party.name, roster))
    if family is networks and isinstance(terms, NetworkTerms):  # it also discloses these parties' defences
        findings = Findings(terms, networks.disclose(terms, roster, holders))
    else:
        findings = Findings(terms, family.disclose(terms, roster))
    findings.link = link or findings.link
    tables = {party.name: load(party.data, party.spec, terms.ids, name=party.name) for party in holders}
    vertical = "align" in estimator.parameter_names()
    rows: dict[str, Rows] = {
        name: np.flatnonzero(to_numpy(table.ids.is_valid(), np.bool_)) for name, table in tables.items()
    }
    if vertical and terms.align.method == "fuzzy":
        for party in holders:
            tables[party.name].text(party.match_columns)
    elif vertical and only is None:
        rows = _common_rows(findings, tables, roster) or rows
    if terms.matches_ids and (findings.common or 0) < min(map(len, tables.values()), default=0):
        findings.notes += [note for table in tables.values() for note in table.spelling_notes()]
    if vertical and (own := tables.get(roster.active)) and own.spec.duplicates == "keep":
        rows[roster.active] = np.flatnonzero(
            np.isin(own.representative, own.representative[rows[roster.active]])
        )
    rules = {
        party.name: _rarity(terms, roster, party, estimator.modules_for(party.name, roster))
        for party in holders
    }
    for name, table in tables.items():
        findings.parties[name] = local = _prepare(table, rows[name], terms, rules[name])
        if local.target:
            findings.notes += local.target.doubts(table, rows[name], terms.task)
        findings.memory[name] = cost.memory(terms, len(table), len(table.columns), local.features)
        if not local.features and (name != roster.active or not vertical):
            findings.problems.append(
                f'{table.source} has no usable column beside its IDs. Give "{name}" features.'
            )
    if vertical and (holder := findings.parties.get(roster.active)):
        spec = holder.table.spec
        told = RowTerms(holder.held_out is not None, spec.weight_column is not None)
        findings.disclosure = findings.disclosure.extended(
            disclose_division(roster, told, spec.duplicates == "keep")
        )
        if isinstance(terms, ScorecardTerms) and "statistics" in spec.share and not terms.allow_small_batches:
            _check_counts(findings, terms, holder, rows[roster.active])
    if vertical and tables:
        _forecast(findings, job)
    if (needed := sum(findings.memory.values())) > (held := machine_memory() or math.inf):
        findings.notes.append(
            f"Training here would take about {needed / 1e9:,.0f} GB of memory, and this machine has "
            f"{held / 1e9:,.0f} GB. Use fewer columns or a smaller model."
        )
    if only is not None:
        _check_links(findings, job, only)
    return findings


def _common_rows(findings: Findings, tables: dict[str, Table], roster: Roster) -> dict[str, Rows] | None:
    """Each table's rows that would be trained on, or None if there are too few."""
    active = tables[roster.active]
    if len({len(table.id_text) for table in tables.values()}) > 1:
        counts = " and ".join(
            f'"{name}" has {counted(len(t.id_text), "ID column")}' for name, t in tables.items()
        )
        findings.common = 0
        findings.problems.append(f"No ID can match: {counts}. List as many in each party's id_column.")
        return None
    places = {
        name: to_numpy(pc.index_in(active.ids, value_set=table.ids, skip_nulls=True), np.int64, -1)
        for name, table in tables.items()
    }
    held = [places[name] >= 0 for name in roster.passives]
    common = np.any(held, axis=0) if findings.terms.is_partial(roster) else np.all(held, axis=0)
    findings.common = count = int(common.sum())
    hints = " ".join(table.id_hint() for table in tables.values())
    if count < max(findings.terms.align.min_overlap, 1):
        needed = f", and min_overlap is {findings.terms.align.min_overlap:,}" if count else ""
        findings.problems.append(f"The files have {count:,} IDs in common{needed}. {hints}")
        return None
    if count <= SMALL_OVERLAP * min(map(len, tables.values())):
        findings.notes.append(f"Only {count:,} IDs are common to all files. {hints}")
    keeps_all = active.labelled is None or active.spec.duplicates == "keep"
    usable = common if keeps_all else common & active.labelled
    return {name: found[usable & (found >= 0)] for name, found in places.items()}


def _rarity(terms: Terms, roster: Roster, party: Holder, modules: Modules) -> Rarity:
    if isinstance(terms, NetworkTerms):
        return network_rarity(terms, roster, party, modules)
    share = party.spec.rare_threshold
    return tree_rarity(party) if isinstance(terms, BoostTerms) else Rarity(RARE if share is None else share)


def _prepare(table: Table, rows: Rows, terms: Terms, rarity: Rarity) -> Local:
    target, classes = None, tuple[int, ...]()
    if table.labelled is not None:
        rows = rows[table.labelled[rows]]
        target = target_of(terms, table, rows)
        target.weights(terms.class_weight, y := target.encode(table, rows))
        classes = tuple(loss_of(target).class_counts(y))
    preprocessor, held = Preprocessor.fit(table, rows, rarity), table.row_columns.held_out(rows)
    binned = len(preprocessor.encoders)
    if isinstance(terms, ScorecardTerms):  # as if no counts were known, which gives the most features
        columns = bin_columns(preprocessor, table, rows, terms.bins, terms.min_bin_fraction)
        each = (scorecard.scored(bins, None, table.directions.get(bins.name, 0)) for bins, _ in columns)
        preprocessor = preprocessor.replacing(each)
    ids = np.unique(table.representative[rows], return_inverse=True)[1]
    worth = effective_rows(row_weights(table, rows), ids) / len(rows)
    held_out = None if held is None else int(held.sum())
    return Local(table, preprocessor, target, len(rows), classes, held_out, worth, binned)


def _check_counts(findings: Findings, terms: ScorecardTerms, holder: Local, rows: Rows) -> None:
    """Whether the label holder would refuse class counts to a partner whose file is here."""
    table = holder.table
    assert table.labelled is not None
    rows = rows[table.labelled[rows]]
    rows = rows[np.argsort(table.representative[rows])]  # an ID's rows stay together
    if (held := table.row_columns.held_out(rows)) is None:
        held = np.arange(len(rows)) >= len(rows) - round(terms.validation_fraction * len(rows))
    for name, local in findings.parties.items():
        equations = local.binned * (terms.bins + 1) * (terms.folds or 1)
        try:
            if local is not holder:
                check_equations(name, equations, table.representative[rows[~held]].astype(np.int64))
        except InputError as error:
            findings.problems.append(str(error))


def _forecast(findings: Findings, job: Job) -> None:
    """A party whose file is elsewhere is taken to be as large as the one here."""
    terms, roster = findings.terms, job.roster
    own = next(iter(findings.parties.values()))
    parties = {name: findings.parties.get(name, own) for name in roster.holders}
    usable = min(local.rows for local in parties.values())
    if (holder := parties[roster.active]).table.spec.duplicates == "keep" or terms.is_partial(roster):
        usable = holder.rows
    held_out = round(terms.validation_fraction * usable) if holder.held_out is None else holder.held_out
    rows = max(usable - held_out, 1)
    if isinstance(terms, NetworkTerms):
        training = _plan_network(findings, terms, job, parties, rows, usable - rows)
    elif isinstance(terms, BoostTerms):
        if terms.level.on_shares:
            training = _plan_shared_trees(findings, terms, roster, parties, rows, max(0, usable - rows))
        else:
            training = _plan_trees(findings, terms, roster, parties, rows)
        findings.notes += few_trees(terms)
        try:
            check_sample(terms, rows)
            check_own_trees(terms, roster.active, len(parties[roster.active].preprocessor.raw_columns))
        except InputError as error:
            findings.problems.append(str(error))
    else:
        return
    aligning = cost.alignment(terms.align, {name: len(local.table) for name, local in parties.items()})
    if terms.align.hides_rows:
        each = 4 if isinstance(terms, NetworkTerms) else 2  # bytes for a feature, or for a column's splits
        widths = {
            name: each * local.features + 16 * (name == roster.active) for name, local in parties.items()
        }
        aligning += cost.hidden_rows(
            {name: len(local.table) for name, local in parties.items()}, widths, training
        )
    read = sum(len(local.table) * len(local.table.columns) for local in parties.values())
    findings.estimate = cost.start(terms, len(roster.names), read) + aligning + training * (terms.folds or 1)


def _plan_trees(
    findings: Findings, terms: BoostTerms, roster: Roster, parties: dict[str, Local], rows: int
) -> cost.Cost:
    bins = {name: _bins(local, terms) for name, local in parties.items()}
    outputs = (parties[roster.active].target or Target("binary")).outputs
    for name in findings.memory:
        cells = np.concatenate([*bins.values()]) if name == roster.active else bins[name]
        findings.memory[name] += cost.tree_memory(terms, rows, outputs, cells.sum(), name == roster.active)
    return cost.boosting(terms, rows, outputs, bins[roster.active], [bins[name] for name in roster.passives])


def _plan_shared_trees(
    findings: Findings,
    terms: BoostTerms,
    roster: Roster,
    parties: dict[str, Local],
    rows: int,
    validation: int,
) -> cost.Cost:
    columns = tuple(len(tree_columns(local.preprocessor)) for local in parties.values())
    is_monotone = any(any(local.table.directions.values()) for local in parties.values())
    target = parties[roster.active].target
    shapes = Shapes(terms, rows, Outline(columns, is_monotone, len(target.classes) if target else 2))
    try:
        shapes.check()
    except InputError as error:  # where a partner's file is elsewhere, its size is a guess
        (findings.problems if len(findings.parties) == len(parties) else findings.notes).append(str(error))
    for name in findings.memory:
        findings.memory[name] += shared_memory(shapes, roster, name)
    return cost.shared_boosting(shapes, roster, validation)


def _bins(local: Local, terms: BoostTerms) -> Ints:
    """How many each column would have, going by some of its rows."""
    rows = np.arange(0, len(local.table), 1 + len(local.table) // _BINNED_ROWS)
    x = tree_values(local.preprocessor, local.table, rows)
    return Bins.fit(x, tree_columns(local.preprocessor), terms.max_bins).columns.sizes


def _plan_network(
    findings: Findings, terms: NetworkTerms, job: Job, parties: dict[str, Local], rows: int, validation: int
) -> cost.Cost:
    roster, (shapes, is_stock) = job.roster, _shapes(job, terms, parties, rows)
    if terms.level.on_shares:
        check_weights(terms.level.name, shapes)
    found = plain_widths(terms, roster, shapes)
    defaults = defaults_for(terms, shapes, rows, is_stock)
    sizes = [local.rows for local in parties.values()]
    held = min(sizes) / sizes[0] if terms.is_partial(roster) else 1.0
    findings.plan = plan = make_plan(
        terms,
        rows,
        default_rows(terms, roster, shapes),
        defaults,
        Grouping(worth=parties[roster.active].worth * held),
    )
    for name in roster.passives if terms.level.encrypts_gradients else ():
        if not shapes.bottoms[name].is_linear:
            findings.notes.append(
                f'The bottom of "{name}" has hidden layers. At P2 that costs tens of times more for each '
                "row, and needs far larger batches and so more epochs. Depth costs little in the head."
            )
    findings.notes += networks.short_run(terms, plan)
    holder = findings.parties.get(roster.active)
    exposed = exposures(terms, roster, shapes, plan, holder.classes if holder else ())
    for name in [] if terms.allow_small_batches else sorted(findings.parties):
        try:
            check_batch_rule(plan, name, found.get(name, 0), terms.folds)
            findings.notes += [exposed[name]] if name in exposed else []
        except InputError as error:
            # Whether to accept the risk is for the others to say, in their own copies of the job.
            (findings.notes if findings.common is None else findings.problems).append(str(error))
    for name in findings.memory:
        parts = [shapes.bottoms[name], *[shapes.head] * (name == roster.active)]
        findings.memory[name] += cost.network_memory(parts, plan)
    errors = cost.standard_errors(shapes, rows) * inference.wants_errors(terms, shapes)
    return cost.training(terms, roster, shapes, plan, max(0, validation)) + errors


def _shapes(job: Job, terms: NetworkTerms, parties: dict[str, Local], rows: int) -> tuple[ModelShapes, bool]:
    """The model that training would build, as far as this copy of the job tells, and whether it is stock."""
    active = job.roster.active
    target = parties[active].target or Target("binary")
    given = {name: job.section(name).get("bottom") for name in parties}
    given_head = job.estimator().modules_for(active, job.roster).get("head")
    is_stock = (long_links.allows_stock(terms) or (terms.converges and terms.level.shares_optimizer)) and all(
        long_links.leaves_open(local.features, given[name], given_head) for name, local in parties.items()
    )
    size, top = target.outputs if terms.additive else terms.embedding_size, None
    if is_stock and terms.level.gradient_receivers:
        size, given_head = long_links.hidden_sizes(target.outputs)
    elif is_stock:
        size, top = long_links.stock_top(terms, target.outputs)
    bottoms = {}
    for name, local in parties.items():
        bent = long_links.bent_features(terms, local.preprocessor, rows, name == active) if is_stock else []
        layers = layer_widths(given[name], f'The bottom of "{name}"', local.features + len(bent), size)
        has_default = terms.additive or name != active or (top is not None and local.features)
        bottoms[name] = cost.perceptron(
            [local.features] if given[name] is None and not has_default else layers
        )
    head = cost.perceptron([size])
    if top is not None:
        head = shapes_of(top, torch.zeros(1, head_inputs(terms, bottoms)), whole=True)
    elif not terms.additive:
        hidden = long_links.default_head(terms.level) if given_head is None else given_head
        head = cost.perceptron(layer_widths(hidden, "The head", head_inputs(terms, bottoms), target.outputs))
    return ModelShapes(loss_of(target).task, target.outputs, bottoms, head), is_stock


def _check_links(findings: Findings, job: Job, name: str) -> None:
    if not any(key.name in keys for keys in job.sections.values() for key in dataclasses.fields(Site)):
        findings.notes.append(
            "The job has no addresses or certificates yet. A run with --as needs them: see vfl keygen --help."
        )
        return
    try:
        cast(Hosts, job.runner(name)).check()
    except InputError as error:
        findings.problems.append(str(error))


def to_json(findings: Findings) -> dict[str, object]:
    plan, estimate = findings.plan, findings.estimate
    return {
        "level": findings.terms.level.name,
        "model": findings.terms.model,
        "parties": {name: _party_json(local) for name, local in findings.parties.items()},
        "common_rows": findings.common,
        "disclosure": findings.disclosure.to_json(),
        "plan": plan and {"rows": plan.rows, "batch_size": plan.smallest_batch, "epochs": plan.epochs},
        "estimate": {
            "seconds": estimate and round(estimate.seconds),
            "bytes_sent": estimate and round(estimate.bytes),
            "rounds": estimate and round(estimate.rounds),
            "link": estimate
            and dataclasses.asdict(findings.link) | {"seconds": round(findings.link_seconds)},
            "memory_bytes": {name: round(size) for name, size in findings.memory.items()},
        },
        "notes": findings.notes,
        "problems": findings.problems,
    }


def _party_json(local: Local) -> dict[str, object]:
    table, target, names = local.table, local.target, local.preprocessor.feature_names
    label = None
    if target and table.labels:
        label = {
            "name": table.labels.name,
            "task": target.task,
            "reason": target.reason,
            "classes": target.classes,
        } | ({"labels": target.names} if target.names else {})
    return {
        "file": table.source,
        "read_as": table.origin.reader.describe(),
        "rows": len(table),
        "id_columns": [table.origin.header.names[position] for position in table.origin.id_positions],
        "id_hint": table.id_hint(),
        "label": label,
        "columns": [
            {
                "name": column.name,
                "kind": column.kind,
                "features": names[column.features],
                "left_out": column.reason,
                "treatment": column.treatment,
            }
            for column in local.preprocessor.columns
        ],
        "notes": table.notes + local.preprocessor.notes,
    }
