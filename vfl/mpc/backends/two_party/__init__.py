"""The back end for two parties with no dealer, and a linear model."""

from parties.errors import InputError
from parties.net import Network
from parties.workers import Workers
from vfl.mpc.arithmetic import Arithmetic
from vfl.mpc.backend import Backend, StepCost
from vfl.mpc.backends.two_party.arithmetic import TwoPartyArithmetic
from vfl.plan.disclosure import Fact, limits
from vfl.plan.shapes import ModelShapes

_ADD_DEALER = (
    'Add vfl.Dealer() to the parties (in a job file, a party with role = "dealer"), or use level P2.'
)


class TwoParty(Backend):
    def open(self, net: Network, workers: Workers) -> Arithmetic:
        return TwoPartyArithmetic(net, workers, self.key_bits)

    def check(self, level: str, *, linear: bool, softmax: bool = False) -> None:
        if len(self.roster.holders) > 2 or not linear:
            raise InputError(
                f"Without a dealer, {level} runs only linear and logistic aggVFL between two parties. "
                f"{_ADD_DEALER}"
            )
        if softmax:
            raise InputError(f"{level} needs a dealer for more than two classes. {_ADD_DEALER}")

    def disclose(self) -> list[Fact]:
        return limits(
            f"There is no dealer: products rest on {self.key_bits}-bit Paillier, with masks 40 bits wider "
            "than what they hide, and the rest on oblivious transfer."
        )

    def step_cost(self, shapes: ModelShapes, rows: int) -> StepCost:
        features, values = sum(bottom.inputs for bottom in shapes.bottoms.values()), rows * shapes.outputs
        return StepCost(values * (7_800 + 25 * features), paillier_products=values * (700 + 15 * features))
