"""Labels from batch gradients, which is all that P2 shows. After Zou et al. (IEEE Trans. Big Data, 2022)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from vfl.audit.attack import Attack
from vfl.audit.attacks.direct import by_direction, by_sign
from vfl.audit.attacks.equations import Equations
from vfl.audit.knowledge import Guess, Known
from vfl.audit.view import AttackerView
from vfl.networks.modules.adam import Adam

ITERATIONS = 150


class LeastSquares(Attack):
    """Solves the batch gradients of all epochs, as equations, for each row's gradient."""

    name, secret = "least squares", "labels"

    def guess(self, view: AttackerView, known: Known) -> list[Guess]:
        """Each step alone; each with its weak equations damped, against noise; and all with one δ a row."""
        if (equations := Equations.of(view)) is None:
            return []
        shape, targets, rows = equations.h.shape, equations.targets, equations.rows
        late = (equations.epochs >= equations.epochs.max() // 2)[:, None]  # by then δ hardly moves
        estimates = [
            equations.series(solve(equations, targets, shape)),
            equations.series(solve(equations, targets * equations.trust, shape, iterations=1)),
        ]
        for used in (torch.ones_like(late), late):
            steady = solve(
                lambda delta, used=used: equations(delta[rows]) * used,  # type: ignore[misc]
                targets * used,
                (equations.count + 1, shape[2]),
            )
            estimates.append(steady[None, :-1].numpy())
        return [
            guess for series in estimates for guess in (*by_sign(series, known), *by_direction(series, known))
        ]


def solve(
    linear: Callable[[Tensor], Tensor], targets: Tensor, shape: tuple[int, ...], iterations: int = ITERATIONS
) -> Tensor:
    """The shortest least-squares solution of `linear(x) = targets`, by conjugate gradients."""
    origin = torch.zeros(shape, requires_grad=True)
    image = linear(origin)

    def transposed(residual: Tensor) -> Tensor:
        return torch.autograd.grad(image, origin, residual, retain_graph=True)[0]

    x, residual = torch.zeros(shape), targets.clone()
    heading = slope = transposed(residual)
    size = first = slope.square().sum()
    for _ in range(iterations):
        if not size > 1e-10 * first:
            break
        change = linear(heading)
        length = size / change.square().sum()
        x, residual = x + length * heading, residual - length * change
        slope, before = transposed(residual), size
        size = slope.square().sum()
        heading = slope + size / before * heading
    return x


class GradientMatching(Attack):
    """Searches for labels that would have given the same batch gradients."""

    name, secret = "gradient matching", "labels"

    def guess(self, view: AttackerView, known: Known) -> list[Guess]:
        """Fits soft labels, and a stand-in for the rest of the model, to all steps' gradients at once."""
        if (equations := Equations.of(view)) is None:
            return []
        model = _StandIn(view, equations)
        optimizers = [
            Adam([model.labels], 0.2),
            Adam([p for p in model.parameters() if p is not model.labels], 0.03),
        ]
        total = equations.targets.square().sum().clamp(min=1e-30)
        for _ in range(ITERATIONS):
            torch.autograd.backward(
                (equations(model()) - equations.targets).square().sum() / total * equations.count
            )
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
        return [model.labels.detach()[:-1].numpy()]


class _StandIn(nn.Module):
    """δ = (link(H·A + the other parties' part) - y)·Aᵀ. In aggVFL A is the identity, and this is exact."""

    def __init__(self, view: AttackerView, equations: Equations) -> None:
        super().__init__()
        self.equations, loss, outputs = equations, view.shapes.loss, view.shapes.outputs
        # A rate's or a hazard's gradient has no such form, so it is taken as that of a plain number.
        self.link: Callable[[Tensor], Tensor] = torch.clone if loss.link_name == "exp" else loss.link
        epochs = int(equations.epochs.max()) + 1
        self.labels = nn.Parameter(torch.zeros(equations.count + 1, outputs))
        self.others = nn.Parameter(torch.zeros(equations.count + 1, outputs))
        self.bias = nn.Parameter(torch.zeros(epochs, 1, outputs))
        self.axes = None if view.additive else nn.Parameter(_main_axes(equations, outputs))

    def forward(self) -> Tensor:
        rows, epochs, h = self.equations.rows, self.equations.epochs, self.equations.h
        axes = None if self.axes is None else self.axes[epochs]
        logits = (h if axes is None else h @ axes) + self.bias[epochs] + 0.3 * self.others[rows]
        errors = self.link(logits) - self.link(self.labels)[rows]
        return errors if axes is None else errors @ axes.mT


def _main_axes(equations: Equations, count: int) -> Tensor:
    """Each epoch's start for A: the least-squares δ's main directions, kept in line across epochs."""
    delta = solve(equations, equations.targets, equations.h.shape, iterations=10)
    share = min(1.0, equations.targets.shape[1] / delta[0].numel())  # of δ's power that the equations show
    found: list[Tensor] = []
    for epoch in equations.epochs.unique():
        rows = delta[equations.epochs == epoch].flatten(0, 1)
        _, sizes, turn = torch.linalg.svd(rows, full_matrices=False)
        axes = (turn.T * sizes)[:, :count] * (4 * count / (share * len(rows))) ** 0.5
        axes = nn.functional.pad(axes, (0, count - axes.shape[1]))
        if found:
            left, _, right = torch.linalg.svd(axes.T @ found[-1])
            axes = axes @ left @ right
        found.append(axes)
    return torch.stack(found)
