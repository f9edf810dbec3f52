"""The back end with a dealer, for two or more parties and any model."""

from parties.net import Network
from parties.workers import Workers
from vfl.mpc.arithmetic import Arithmetic
from vfl.mpc.backend import Backend, StepCost
from vfl.mpc.backends.dealer.arithmetic import DealerArithmetic
from vfl.mpc.precision import FINE, Precision
from vfl.plan.disclosure import Fact, learns, limits
from vfl.plan.shapes import ModelShapes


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

    def step_cost(self, shapes: ModelShapes, rows: int) -> StepCost:
        parts = [*shapes.bottoms.values(), shapes.head]
        comparisons = sum(layer.outputs for part in parts for layer in part.layers if layer.kind != "Linear")
        link = {"sigmoid": 660, "softmax": 790 * shapes.outputs, "identity": 100}[shapes.loss.link_name]
        row = link + 190 * comparisons + 24 * shapes.head.inputs
        size = (rows * row + 200 * shapes.weights) * len(self.roster.holders) / 2
        return StepCost(size, seconds=0.004 + 2e-9 * size)
