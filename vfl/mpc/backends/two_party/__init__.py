"""The back end for two parties with no dealer."""

from dataclasses import replace

from parties.crypto.lattice import N
from parties.errors import InputError
from parties.net import Network
from parties.workers import Workers
from vfl.mpc.arithmetic import Arithmetic
from vfl.mpc.backend import Backend, StepCost
from vfl.mpc.backends.two_party.arithmetic import MARGIN, OPENED_MARGIN, TwoPartyArithmetic
from vfl.mpc.precision import FINE, NARROW, Precision
from vfl.plan.disclosure import Fact, limits
from vfl.plan.shapes import ModelShapes


class TwoParty(Backend):
    def open(self, net: Network, workers: Workers, precision: Precision = FINE) -> Arithmetic:
        return TwoPartyArithmetic(net, workers, precision)

    def check(self, level: str) -> None:
        if len(self.roster.holders) > 2:
            raise InputError(
                f"Without a dealer, {level} runs only between two parties. Add vfl.Dealer() to the parties "
                '(in a job file, a party with role = "dealer"), or use level P2.'
            )

    def training_precision(self, shapes: ModelShapes, whitened: bool) -> Precision:
        """A linear model on features of any scale keeps the widest bounds, which cost it few bits."""
        is_linear = not shapes.head.layers and all(len(part.layers) <= 1 for part in shapes.bottoms.values())
        widest = replace(NARROW, input_bound=FINE.input_bound, weight_bound=FINE.weight_bound)
        return widest if is_linear and not whitened else NARROW

    def disclose(self) -> list[Fact]:
        return limits(
            "There is no dealer. Products rest on ring-LWE, and the rest on oblivious transfers from LPN; "
            "both are sized for 128 bits against known attacks. A product's noise depends on secrets, and "
            f"lies {MARGIN} bits under its last place, or {OPENED_MARGIN} where it is opened. So it can "
            "change how a value is rounded, in about one of a million that stay shared. That margin is a "
            "rule of thumb for each value, and no proof for a whole run."
        )

    def step_cost(self, shapes: ModelShapes, rows: int) -> StepCost:
        bottoms = [layer for part in shapes.bottoms.values() for layer in part.layers]
        firsts = [part.layers[0] for part in shapes.bottoms.values() if part.layers]
        layers = [*bottoms, *shapes.head.layers]
        row = {"sigmoid": 160, "softmax": 600 * shapes.outputs, "identity": 10}[shapes.loss.link_name]
        row += sum(
            {"ReLU": 55, "Sigmoid": 500, "Tanh": 500}.get(each.kind, 0) * each.outputs for each in layers
        )
        replies = 2 * sum(layer.outputs for layer in firsts)
        for layer in layers:
            if layer.kind == "Linear" and not any(layer is first for first in firsts):
                row += 30 * layer.inputs + 30 * layer.outputs
                replies += 2 * (layer.inputs + 2 * layer.outputs)
        size = rows * row + 7 * N * replies + 200 * shapes.weights
        return StepCost(size, seconds=0.01 + 4e-8 * size)
