"""A rough forecast of a run's time, traffic and memory, from its terms and the sizes of its tables.

The constants were fitted to runs on an AMD EPYC. They leave out early stopping.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

import psi
from parties.crypto.paillier import backend
from parties.net import Roster
from parties.workers import cores
from vfl.mpc.backends import backend_for
from vfl.networks.learner import PREDICTION_ROWS
from vfl.networks.protocols.p2.layout import Layout
from vfl.networks.protocols.shares.prediction import slice_count
from vfl.plan.batches import Plan
from vfl.plan.link import Link
from vfl.plan.shapes import Layer, LayerShapes, ModelShapes
from vfl.plan.terms import NetworkTerms, Terms
from vfl.trees.bins import Ints
from vfl.trees.encrypted import Packing
from vfl.trees.shared import cost as shared_trees
from vfl.trees.shared.shapes import Shapes
from vfl.trees.terms import BoostTerms

_STEP_SECONDS = 0.003
_PRODUCT_SECONDS = {"avx512ifma": 0.6e-6, "avx512f": 1.8e-6, "avx2": 3.6e-6, "portable": 5.3e-6}  # mod n²
_BASE_BYTES, _TORCH_BYTES = 170e6, 180e6  # a process with pandas, and what torch adds
_OPENING_ROUNDS = 10  # to agree on terms, rows and shapes
_SMALLER_CHILD = 0.35  # its share of a node's rows


@dataclass(frozen=True)
class Cost:
    seconds: float
    bytes: float  # sent by all parties together
    rounds: float = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.seconds + other.seconds, self.bytes + other.bytes, self.rounds + other.rounds)

    def __mul__(self, count: float) -> "Cost":
        return Cost(count * self.seconds, count * self.bytes, count * self.rounds)


def link_seconds(cost: Cost, terms: Terms, link: Link) -> float:
    """On shares the parties send at once, so the busiest sets the time. Elsewhere they take turns."""
    return cost.seconds + link.delay(cost.bytes * (0.55 if terms.level.on_shares else 1), cost.rounds)


def perceptron(widths: Sequence[int]) -> LayerShapes:
    """The outline of linear layers with ReLU between them; of no layer, for a single width."""
    layers = []
    for inputs, outputs in pairwise(widths):
        layers += [
            Layer("Linear", inputs, outputs, (inputs + 1) * outputs),
            Layer("ReLU", outputs, outputs, 0),
        ]
    return LayerShapes(widths[0], widths[-1], tuple(layers[:-1]))


def start(terms: Terms, parties: int, cells: int) -> Cost:
    """The command and then each party import their libraries, and the tables are read."""
    importing = 1.3 if isinstance(terms, BoostTerms) else 2.5
    return Cost(importing * (1 + max(1, parties / cores())) + 2e-7 * cells, 0, _OPENING_ROUNDS)


def memory(terms: Terms, rows: int, columns: int, features: int) -> float:
    """One party's peak without its model: its table as read, its features, and its IDs in alignment."""
    aligning = 8_000 if terms.align.method == "fuzzy" else 200
    if isinstance(terms, BoostTerms):
        return _BASE_BYTES + rows * (24 * columns + aligning)
    return _BASE_BYTES + _TORCH_BYTES + rows * (8 * columns + 4 * features + aligning)


def network_memory(parts: Sequence[LayerShapes], plan: Plan) -> float:
    """The weights with their optimiser and checkpoint, and the layers' values for one batch."""
    rows = max(plan.largest_batch, min(plan.rows, PREDICTION_ROWS))
    return sum(64 * part.weights + 4 * rows * sum(each.outputs for each in part.layers) for part in parts)


def tree_memory(terms: BoostTerms, rows: int, outputs: int, cells: int, active: bool) -> float:
    """The active party holds two levels' histograms of all cells; another at P2, its ciphertexts."""
    sample, cells = terms.sample_size(rows), round(cells * terms.column_fraction)
    if active:
        return 3 * _summed_nodes(terms, sample)[-1][0] * cells * 8 * (1 + 2 * outputs)
    return (terms.key_bits or 0) / 4 * (2 * sample + 4 * cells)


def alignment(terms: psi.Terms, rows: Mapping[str, int]) -> Cost:
    total = sum(rows.values()) * (len(rows) - 1)
    method = terms.method_for(rows, terms.hides_rows)
    if method == "ecdh":
        return Cost(200e-6 * total / cores(), 48 * total)
    if method == "vole":
        active, *others = rows.values()
        # The asker sends a table; the other sends tags or, of three or more, gets the common IDs for a table.
        pairs = [sorted(rows.values())] if len(others) == 1 else [[active, other] for other in others]
        sent = sum(4.2e6 + 23 * asks + (11 if len(others) == 1 else 30) * answers for asks, answers in pairs)
        return Cost(0.3 * len(others) + 1e-6 * total, sent)
    if terms.method == "fuzzy":
        total *= terms.bands + 40 * (terms.compare == "fields")  # bands, and a row's words and spellings
    return Cost(2e-6 * total, 50 * total)


def hidden_rows(rows: Mapping[str, int], row_bytes: Mapping[str, float], training: Cost) -> Cost:
    """The join, and what training on shared rows costs more: a second upload, and secret weights."""
    sent = sum(count * math.log2(max(2, count)) * row_bytes[name] for name, count in rows.items())
    rounds = sum(4 * math.log2(max(2, count)) for count in rows.values())
    return Cost(2e-8 * sent + training.seconds / 4, sent + training.bytes / 4, rounds)


def training(terms: NetworkTerms, roster: Roster, shapes: ModelShapes, plan: Plan, validation: int) -> Cost:
    steps, own = plan.epochs * plan.batches, shapes.bottoms[roster.active].weights + shapes.head.weights
    in_the_clear = terms.baseline * own + (0 if terms.level.on_shares else shapes.weights)
    at_home = Cost(_STEP_SECONDS + in_the_clear * (1e-10 * plan.largest_batch + 1e-8), 0) * steps
    if terms.level.on_shares:
        return at_home + _on_shares(roster, shapes, plan, validation)
    encrypts = terms.level.encrypts_gradients
    one = _paillier_step if encrypts else _plain_step
    parts = (one(terms, name, shapes.bottoms[name], plan.largest_batch) for name in roster.passives)
    return at_home + sum(parts, Cost(0, 0, 1 + encrypts)) * steps


def _on_shares(roster: Roster, shapes: ModelShapes, plan: Plan, validation: int) -> Cost:
    """Validation rows go through the model once, with no loss."""
    total, setup, scored = Cost(0, 0), 0.0, replace(shapes, task="regression", outputs=1)
    passes = ((shapes, plan.largest_batch, plan.batches, plan.epochs), (scored, validation, 1, 1))
    for model, rows, batches, uses in passes:
        if slices := slice_count(model, rows):
            one = backend_for(roster).step_cost(model, rows // slices, uses, trains=model is shapes)
            total += Cost(one.seconds, one.bytes, one.rounds) * (slices * batches * uses)
            setup = one.setup_bytes
    return total + Cost(0, setup, _OPENING_ROUNDS)


def standard_errors(shapes: ModelShapes, rows: int) -> Cost:
    columns = 1 + sum(bottom.inputs for bottom in shapes.bottoms.values())
    size = 3.5e6 + 90 * rows * columns + 0.7e6 * columns + 6e3 * columns**2
    return Cost(0.2 + 4e-8 * size, size, 60)


def boosting(terms: BoostTerms, rows: int, outputs: int, own: Ints, partners: Sequence[Ints]) -> Cost:
    """`own` and `partners` have the number of bins of each column."""
    sample, bins, share = terms.sample_size(rows), np.concatenate(partners), terms.column_fraction
    levels = _summed_nodes(terms, sample)
    nodes, summed = sum(count for count, _ in levels), sum(count * size for count, size in levels)
    sums, passes = sent_sums(terms, rows, bins), share * (1 + 2 * outputs)
    own = np.tile(own, 1 + terms.baseline)  # the baseline sums them again
    columns, cells = len(bins) + len(own), int(bins.sum() + own.sum())
    seconds = 0.03 + 2e-7 * rows * outputs + passes * (1e-8 * summed * columns + 4e-8 * nodes * cells)
    size = 4 * share * nodes * bins.sum() + len(partners) * rows * terms.max_depth / 6
    if bits := terms.key_bits:
        packing = Packing.fit(bits - 2, sample, outputs)
        products = 100 * sample + share * summed * len(bins) + 1.5 * sums * packing.row.width
        seconds += _seconds(products * packing.per_row, bits)
        size += bits / 4 * packing.per_row * (len(partners) * sample + sums / packing.bins.count)
    else:
        size += outputs * (4 * len(partners) * sample + 16 * sums)
    return Cost(seconds, float(size), 2 * len(levels)) * terms.rounds


def shared_boosting(shapes: Shapes, roster: Roster, validation: int) -> Cost:
    run = shared_trees.training(shapes, roster, validation)
    return Cost(run.seconds, run.bytes + run.setup_bytes, run.rounds)


def sent_sums(terms: BoostTerms, rows: int, bins: Ints) -> float:
    """How many bins' sums one full tree asks of columns with these `bins`: all that have rows, but one."""
    return terms.column_fraction * sum(
        count * float(np.sum(bins * (1 - (1 - 1 / bins) ** size) - 1))
        for count, size in _summed_nodes(terms, terms.sample_size(rows))
    )


def _summed_nodes(terms: BoostTerms, sample: int) -> list[tuple[float, float]]:
    """For each level of a full tree, the nodes whose histograms are summed, and the rows of each."""
    levels = [(1.0, float(sample))]
    for depth in range(terms.max_depth - 1):
        size = sample / 2**depth
        if (open_share := min(1.0, size / (6 * terms.min_node_size))) > 1 / 3:
            levels.append((2**depth * open_share, max(_SMALLER_CHILD * size, terms.min_node_size)))
    return levels


def _seconds(products: float, key_bits: int) -> float:
    return float(products * _PRODUCT_SECONDS[backend()] * (key_bits / 2048) ** 2.5 / cores())


def _plain_step(terms: NetworkTerms, name: str, bottom: LayerShapes, rows: int) -> Cost:
    return Cost(0, 2 * 4 * rows * bottom.outputs)


def _paillier_step(terms: NetworkTerms, name: str, bottom: LayerShapes, rows: int) -> Cost:
    bits = terms.level.paillier_bits
    layout = Layout(name, bottom, rows, bits - 2)
    sent = math.prod(layout.delta_shape)
    terms_a_row = sum(block.computed for block in layout.blocks)
    products = 150 * sent + (3 if bottom.is_linear else 12) * rows * terms_a_row + 4_000 * layout.opened
    seconds = _seconds(products, bits)
    return Cost(seconds, 4 * rows * bottom.outputs + bits // 8 * (2 * sent + 3 * layout.opened))
