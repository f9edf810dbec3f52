"""The back end with a dealer, for two or more parties and any model."""

from parties.net import Network
from parties.workers import Workers
from vfl.mpc.arithmetic import Arithmetic
from vfl.mpc.backend import Backend, StepCost
from vfl.mpc.backends.dealer.arithmetic import DealerArithmetic
from vfl.mpc.precision import FINE, Precision
from vfl.plan.disclosure import Fact, learns, limits
from vfl.plan.shapes import ModelShapes

_ACTIVATIONS = {"ReLU": (150, 7), "Sigmoid": (1100, 20), "Tanh": (1100, 20)}  # bytes a unit, and rounds


class WithDealer(Backend):
    def open(self, net: Network, workers: Workers, precision: Precision = FINE) -> Arithmetic:
        assert net.dealer is not None
        return DealerArithmetic(net, net.dealer, precision)

    def disclose(self) -> list[Fact]:
        dealer = str(self.roster.dealer)
        return [
            Fact(
                learns(dealer),
                "Only shapes and times: the parties' names, the layers' kinds and sizes, the kind of task, "
                "the number of rows in each batch and prediction, the order of batches, and when each runs. "
                "It holds no data and receives no ID, feature, label, weight or share.",
            ),
            *limits(
                f'The dealer "{dealer}" knows every mask. It must collude with nobody, and must not see the '
                "other parties' traffic or folders: with any one of them it could work out everyone's data."
            ),
        ]

    @property
    def proviso(self) -> str:
        return f'All of this needs the dealer "{self.roster.dealer}" to collude with nobody.'

    def step_cost(self, shapes: ModelShapes, rows: int, uses: int = 1, trains: bool = True) -> StepCost:
        classes, depth = shapes.outputs, (shapes.outputs - 1).bit_length()
        links = {"sigmoid": (990, 23), "softmax": (480 + 1150 * classes, 34 + 7 * depth), "identity": (55, 6)}
        row, rounds = links[shapes.loss.link_name]
        size = 200.0 * shapes.weights
        for part in (*shapes.bottoms.values(), shapes.head):
            for layer in part.layers:
                if layer.kind != "Linear":
                    unit, waits = _ACTIVATIONS.get(layer.kind, (0, 0))
                    row, rounds = row + unit * layer.outputs, rounds + waits
                elif part is not shapes.head and layer is part.layers[0]:
                    size += 8 * rows * layer.inputs / uses
                else:
                    row, rounds = row + 50 * (layer.inputs + layer.outputs), rounds + 4
        size = (size + rows * row) * (1 + 0.7 * (len(self.roster.holders) - 2))
        return StepCost(size, 0.004 + 3e-9 * size, rounds)
