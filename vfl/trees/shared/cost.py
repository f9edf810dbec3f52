"""A rough forecast of a run on shares, fitted to runs on an AMD EPYC."""

import math

from parties.net import Roster
from vfl.mpc.backend import StepCost
from vfl.mpc.backends.two_party.indicators import columns_bytes, totals_layout
from vfl.mpc.fixed import bits_for
from vfl.trees.shared.forest import slice_rows
from vfl.trees.shared.shapes import KEY_ROWS, Shapes


def training(shapes: Shapes, roster: Roster, validation: int) -> StepCost:
    """Of the whole run, with its validation."""
    terms, outputs, nodes, ring = (
        shapes.terms,
        shapes.outputs,
        shapes.leaves - 1,
        bits_for(shapes.total_bound, 0),
    )
    trees, depth, summed = terms.rounds, terms.max_depth, shapes.leaves // 2 * (1 + outputs)
    sample = terms.sample_size(shapes.rows)
    by_leaf = shapes.rows * (1 + shapes.classifies) + shapes.rows - sample + validation / trees
    selections = nodes * outputs * by_leaf + sample * (summed - 1 - outputs)
    size = slice_rows(trees * shapes.leaves * outputs)
    slices = [min(size, validation - start) for start in range(0, validation, size)]
    level = 47 + 8 * math.ceil(math.log(shapes.candidates + 1, 9)) + 9 * shapes.outline.is_monotone
    rounds = trees * (46 + 9 * shapes.classifies + depth * level)
    if roster.dealer:
        tree = 40.0 * selections + shapes.rows * outputs * (1050 if shapes.classifies else 330)
        tree += nodes * (shapes.candidates * (3000 + 100 * outputs) + 25_000 * outputs)
        sent = trees * tree + 8.0 * shapes.candidates * (shapes.rows + validation)
        sent *= 1 + 0.5 * (len(roster.holders) - 2)
        return StepCost(sent, 0.05 * trees + 4e-9 * sent, rounds + len(slices) * (depth + 4))
    widths = [width for width in shapes.widths if width]
    tree = (1 + ring / 4) * selections + shapes.rows * outputs * (350 if shapes.classifies else 130)
    tree += nodes * (shapes.candidates * ring * (55 + 20 * outputs) + 12_000 * outputs) + 400_000 * outputs
    products = sum(totals_layout(shapes.rows, width, ring).bytes(trees * summed) for width in widths)
    for rows in [shapes.rows, *slices]:
        products += min(columns_bytes(rows, widths, trees * nodes))
    seconds = trees * (0.1 + 4e-8 * tree) + 4e-9 * products
    return StepCost(trees * tree + products, seconds, rounds + len(slices) * (depth + 2), setup_bytes=3.5e6)


def memory(shapes: Shapes, roster: Roster, name: str) -> float:
    """What one party holds beside its table: the others' candidates, and the largest step's values."""
    own = shapes.widths[roster.holders.index(name)]
    held = shapes.rows * 8 * (shapes.candidates + own)
    if not roster.dealer:
        held = 32 * (shapes.rows + KEY_ROWS // 2) * (shapes.candidates - own) + 14 * shapes.rows * own
    steps = shapes.leaves * max(
        100 * shapes.rows * shapes.outputs, 2500 * shapes.candidates * (1 + shapes.outputs)
    )
    return held + steps
