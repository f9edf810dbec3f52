"""How finely a model runs on shares. docs/shares.md gives the errors and limits that follow."""

from dataclasses import dataclass

from vfl.mpc.fixed import FRACTION, INPUT_BOUND, LIMIT


@dataclass(frozen=True)
class Precision:
    """The fractional bits of each kind of number, the bounds on what goes in, and the shape of the curves."""

    values: int  # features and activations
    weights: int  # as products take them; between steps they always have FRACTION
    signs: int  # at which a ReLU tells the sign of its input
    gradients: int  # of a row's loss, and probabilities
    softmax: int  # within it, where no factor exceeds 2
    row_weights: int
    means: int  # of a batch's mean gradient
    input_bound: int
    weight_bound: int
    value_bound: float  # on a later layer's outputs and δ; unlike those two, nothing enforces it
    cells: int  # the pieces of a curve
    density: float  # the sigmoid's pieces in one unit, a multiple of a half
    degree: int  # of a piece
    link_degree: int  # of a piece of the sigmoid in the loss, where noise averages out


FINE = Precision(
    values=FRACTION,
    weights=FRACTION,
    signs=FRACTION,
    gradients=FRACTION,
    softmax=30,
    row_weights=FRACTION,
    means=2 * FRACTION,
    input_bound=INPUT_BOUND,
    weight_bound=INPUT_BOUND,
    value_bound=LIMIT,
    cells=64,
    density=2.0,
    degree=4,
    link_degree=4,
)
# For training where each bit is sent. Rounding is unbiased, and its noise far below that of a batch's rows.
NARROW = Precision(
    values=8,
    weights=12,
    signs=4,
    gradients=12,
    softmax=10,
    row_weights=6,
    means=14,
    input_bound=64,
    weight_bound=32,
    value_bound=LIMIT,
    cells=32,
    density=1.5,
    degree=1,
    link_degree=0,
)
