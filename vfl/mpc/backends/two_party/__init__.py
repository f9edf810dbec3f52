"""The back end for two parties with no dealer."""

from dataclasses import replace

from parties.errors import InputError
from parties.net import Network
from parties.workers import Workers
from vfl.mpc.arithmetic import Arithmetic
from vfl.mpc.backend import Backend, StepCost
from vfl.mpc.backends.two_party.arithmetic import MARGIN, OPENED_MARGIN, TwoPartyArithmetic
from vfl.mpc.backends.two_party.products import route
from vfl.mpc.precision import FINE, NARROW, Precision
from vfl.plan.disclosure import Fact, limits
from vfl.plan.shapes import ModelShapes

_ACTIVATIONS = {"ReLU": (55, 7), "Sigmoid": (1400, 14), "Tanh": (1400, 14)}  # bytes a unit, and rounds


class TwoParty(Backend):
    def open(self, net: Network, workers: Workers, precision: Precision = FINE) -> Arithmetic:
        return TwoPartyArithmetic(net, workers, precision)

    def check(self, level: str) -> None:
        if len(self.roster.holders) > 2:
            raise InputError(
                f"Without a dealer, {level} runs only between two parties. Add vfl.Dealer() to the parties "
                '(in a job file, a party with role = "dealer"), or use level P2.'
            )

    def training_precision(self, shapes: ModelShapes, is_stock: bool) -> Precision:
        if is_stock:  # its features are standardised, and its weights start small
            return replace(NARROW, value_bound=2.0**14)
        if shapes.head.layers or any(len(part.layers) > 1 for part in shapes.bottoms.values()):
            return NARROW
        # The widest bounds cost a linear model few bits.
        return replace(NARROW, input_bound=FINE.input_bound, weight_bound=FINE.weight_bound)

    def disclose(self) -> list[Fact]:
        return limits(
            "There is no dealer. Products rest on ring-LWE, and the rest on oblivious transfers from LPN; "
            "both are sized for 128 bits against known attacks. A product's noise depends on secrets, and "
            f"lies {MARGIN} bits under its last place, or {OPENED_MARGIN} where that product is itself "
            "opened. So it can change how a value is rounded, in about one of a million that stay shared. "
            "That margin is a rule of thumb for each value, and no proof for a whole run."
        )

    def step_cost(self, shapes: ModelShapes, rows: int, uses: int = 1, trains: bool = True) -> StepCost:
        classes, depth = shapes.outputs, (shapes.outputs - 1).bit_length()
        links = {"sigmoid": (165, 13), "softmax": (1150 + 660 * classes, 23 + 7 * depth), "identity": (5, 4)}
        row, rounds = links[shapes.loss.link_name]
        size = 50.0 * shapes.weights
        for part in (*shapes.bottoms.values(), shapes.head):
            for layer in part.layers:
                inputs, outputs = layer.inputs, layer.outputs
                if layer.kind != "Linear":
                    unit, waits = _ACTIVATIONS.get(layer.kind, (0, 0))
                    row, rounds = row + unit * outputs, rounds + waits
                elif part is not shapes.head and layer is part.layers[0]:
                    size += _product(rows, inputs, outputs, uses)
                    size += trains * _product(inputs, rows, outputs, uses)
                else:  # three products of shared matrices, each with two cross terms
                    sides = ((rows, inputs, outputs), (rows, outputs, inputs), (inputs, rows, outputs))
                    size += sum(
                        2 * min(_product(*each), _product(*each[::-1])) for each in sides[: 1 + 2 * trains]
                    )
                    row, rounds = row + 50 * (inputs + outputs), rounds + 2 + 5 * trains
        size += rows * row
        return StepCost(size, 0.01 + 4e-8 * size, rounds, setup_bytes=3.5e6)


def _product(rows: int, inner: int, columns: int, uses: int = 1) -> float:
    """The bytes of one cross term, in a ring that is usual in training."""
    found = route(rows, inner, columns, ring=42, exact=48, uses=uses)
    return found.layout.bytes(-(-columns // found.copies), uses) if found.layout else found.cost
