"""Labels from batch gradients, through a stand-in for the head.

A step opens G = Xᵀ diag(p - y) J, where row i of J is the head's slope at that row. J varies by row, and the
attacker's own embedding predicts it, so every number of G is an equation in y.

1. Whiten X and G.
2. Let a small network of the attacker's embedding stand in for the head. It gives each row's p and J.
3. Treat p - y as Gaussian noise, and fit the stand-in by the marginal likelihood of G, over all batches.
4. In each batch, infer y by expectation propagation (Minka, UAI 2001).

The last epoch comes first. The fit then goes on with what the earlier epochs' gradients add to it.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from vfl.audit.attack import Attack
from vfl.audit.attacks.equations import Replay, can_replay, stack
from vfl.audit.knowledge import Guess, Known
from vfl.audit.view import AttackerView
from vfl.networks.modules.adam import Adam
from vfl.objectives.losses import Loss

HIDDEN, STEPS, RATE, ROUNDS = 16, 300, 0.03, 6
STARTS = 3  # one often ends in a poor local optimum, and its first steps do not tell
LAST, EARLIER = 8, 4  # directions of the gradient that are read: in the last epoch, and in those before it
MAX_EQUATIONS = 1024  # of one batch
MAX_PRODUCTS = 1e8  # in one step of the fit, which takes a sample of the batches and of the equations
_JITTER = 1e-3


class StandInHead(Attack):
    """Learns a stand-in for the top of the model, and so reads each number of a batch gradient as an equation
    in the labels.
    """

    name, secret = "stand-in head", "labels"

    def guess(self, view: AttackerView, known: Known) -> list[Guess]:
        """Not tried by a party that reads each row's gradient: the sums then tell it nothing more."""
        # Seed 0 comes last: the audit averages the last guesses with each fold's, from that start alone.
        return [guess for seed in reversed(range(STARTS)) for guess in self.from_start(view, known, seed)]

    def from_start(self, view: AttackerView, known: Known, seed: int = 0) -> list[Guess]:
        if view.series or (sums := _Sums.of(view.whole)) is None:
            return []
        count, guesses = len(view.inputs), list[Guess]()
        head = _Head(sums, view.shapes.loss, known, seed)
        for columns in sorted({sums.last, sums.z.shape[2]}):
            head.fit(columns, STEPS // 2 if guesses else STEPS)
            before, after = head.infer(columns, count)
            # A stand-in that fits badly trusts the equations too much, so it also goes only part of the way.
            guesses += [before, before + (after - before) / 3, after]
        return guesses


@dataclass(frozen=True)
class _Sums:
    """Whitened batch gradients: z = qᵀ δ. Batches are stacked, and padded with rows of zeros."""

    rows: Tensor  # (batches, rows): -1 in the padding
    h: Tensor  # (batches, rows, embedding), in the last epoch
    q: Tensor  # (batches, rows, inputs)
    z: Tensor  # (batches, inputs, directions): first the last epoch's, then what earlier ones add
    left: Tensor  # z is leftᵀ G right, in the last epoch
    right: Tensor

    @property
    def last(self) -> int:
        return self.right.shape[1]

    @classmethod
    def of(cls, view: AttackerView) -> "_Sums | None":
        if not can_replay(view):
            return None
        replay, steps = Replay(view), [step for step in view.steps if step.gradients]
        final = {int(step.rows[0]): step for step in steps if step.epoch == steps[-1].epoch}
        embeddings, layers = zip(*map(replay, final.values()), strict=True)
        if "factors" not in layers[0][0]:
            return None
        x, g = (stack([each[0][key] for each in layers]).double() for key in ("factors", "gradient"))
        left = _whitening(x, MAX_EQUATIONS // 2) / math.sqrt(x.shape[1])
        room = MAX_EQUATIONS // max(1, left.shape[1])
        right = _whitening(left.T @ g, min(LAST, room))
        if not right.numel():
            return None
        z = left.T @ g @ right
        history = [[s for s in steps if np.array_equal(s.rows, last.rows)][:-1] for last in final.values()]
        # A linear bottom has the same X in every epoch, so its gradients can stand side by side.
        if view.shapes.bottoms[view.name].is_linear and len(layers[0]) == 1:
            places = np.unique(
                np.linspace(0, (epochs := min(map(len, history))) - 1, min(epochs, 32)).round()
            )
            earlier = [[replay(each[int(place)])[1][0]["gradient"] for place in places] for each in history]
            if epochs:
                new = left.T @ torch.stack([torch.cat(each, dim=1) for each in earlier]).double()
                new -= z @ (z.flatten(0, 1).T @ new.flatten(0, 1)) / z[..., 0].numel()
                spare = z[..., 0].numel() // 4 - z.shape[2]  # few batches cannot pin many directions down
                z = torch.cat([z, new @ _whitening(new, min(EARLIER, room - z.shape[2], spare))], dim=2)
        rows = stack([torch.from_numpy(step.rows) for step in final.values()], -1)
        return cls(rows, stack(embeddings), (x @ left).float(), z.float(), left.float(), right.float())


def _whitening(values: Tensor, most: int) -> Tensor:
    """The map to the strongest directions of the last axis, each with a mean square of 1."""
    flat = values.flatten(0, 1)
    powers, axes = (
        each.flip(-1)[..., : max(0, most)] for each in torch.linalg.eigh(flat.T @ flat / len(flat))
    )
    kept = powers > 1e-8 * powers[:1] + 1e-24
    whitening: Tensor = axes[:, kept] / powers[kept].sqrt()
    return whitening


class _Head(nn.Module):
    """A softplus network in the head's place, and the covariance of all that it leaves unexplained."""

    def __init__(self, sums: _Sums, loss: Loss, known: Known, seed: int) -> None:
        super().__init__()
        self.sums, self.loss, self.draws = sums, loss, torch.Generator().manual_seed(seed)
        real, columns, outputs = sums.h[sums.rows >= 0], sums.z.shape[2], loss.outputs
        scale = real.var(dim=0).sum().sqrt().clamp(min=1e-12) / 2
        self.h, self.right = (sums.h - real.mean(dim=0)) / scale, sums.right / scale
        rows, order = sums.rows.flatten().sort()
        self.known_h = self.h.flatten(0, 1)[order[torch.searchsorted(rows, torch.from_numpy(known.rows))]]
        self.known_y = torch.from_numpy(known.values).float()
        # The head's slope is small where the gradient is, so the stand-in starts out alike.
        sizes = 1 / self.right.norm(dim=0)
        axes = (self.right * sizes).T
        self.axes = axes * (sizes / sizes[0])[:, None] ** 0.75
        mean = (self.known_y.sum(dim=0) + 0.5) / (len(known) + 1)
        agreement = (self.known_h @ self.axes.T).T @ (self.known_y - mean)
        start = agreement / agreement.norm(dim=0).clamp(min=1e-9)
        if outputs == 1:
            start = torch.eye(sums.last)[:, :1] * (-1 if agreement[0, 0] < 0 else 1)
        self.straight = nn.Parameter(start * sizes[0] / 0.4)
        self.inner = nn.Parameter(0.5 * torch.randn(HIDDEN, sums.last, generator=self.draws))
        self.kinks = nn.Parameter(0.5 * torch.randn(HIDDEN, generator=self.draws))
        self.outer = nn.Parameter(0.05 * torch.randn(HIDDEN, outputs, generator=self.draws))
        self.bias = nn.Parameter(mean.logit() if loss.classes else mean)
        self.hidden = nn.Parameter(torch.tensor(0.5))  # the part that the other parties' columns play
        self.gain = nn.Parameter(torch.zeros(()))
        self.earlier = nn.Parameter(torch.zeros(outputs, HIDDEN + 1, columns - sums.last))
        self.rest = nn.Parameter(0.7 * torch.eye(columns))
        self.unevenness = nn.Parameter(torch.zeros(HIDDEN))
        self.noise = nn.Parameter(torch.tensor(0.1))  # as the active party may add when it decrypts

    def forward(self, h: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each row's outputs, their whitened slopes (outputs, directions), and its remainder's weight."""
        inner, straight = self.inner @ self.axes, self.straight.T @ self.axes
        units = 3 * (h @ inner.T + self.kinks)
        on = units.sigmoid()
        outputs = nn.functional.softplus(units) @ self.outer / 3 + h @ straight.T + self.bias
        each = self.outer.T[:, :, None] * (inner @ self.right)
        last = (torch.einsum("...u,ouk->...ok", on, each) + straight @ self.right) * self.gain.exp()
        earlier = torch.einsum("...u,ouk->...ok", on - 0.5, self.earlier[:, 1:]) + self.earlier[:, 0]
        return outputs, torch.cat([last, earlier], dim=-1), ((on - 0.5) @ self.unevenness).exp()

    def system(self, batches: Tensor, inputs: Tensor, columns: int) -> tuple[Tensor, ...]:
        """The logits, p, its variance, A, z and the covariance of e, where z = Aᵀ(p - y) + e."""
        sums, (outputs, slopes, weights) = self.sums, self(self.h[batches])
        q, slopes = sums.q[batches][..., inputs], slopes[..., :columns]
        if not self.loss.classes:
            p, variance = outputs, (2 * self.hidden - 2).exp().expand_as(outputs)
        else:
            p = self.loss.link(outputs).clamp(1e-3, 1 - 1e-3)
            variance = p * (1 - p)
        if self.loss.link_name == "softmax":  # p - y sums to zero, so only the slopes' differences act
            slopes = slopes - (p[..., None] * slopes).sum(dim=2, keepdim=True)
        a = (q[:, :, None, :, None] * slopes[:, :, :, None, :]).flatten(3).flatten(1, 2)
        rest = self.rest[:columns, :columns]
        error = _kron((q * (6 * variance.mean(dim=2) * weights)[..., None]).mT @ q, rest @ rest.T)
        error = error + self.noise**2 * _kron(
            _unit(sums.left.T @ sums.left)[inputs][:, inputs],
            nn.functional.pad(_unit(self.right.T @ self.right), (0, columns - sums.last) * 2),
        )
        if columns > sums.last:  # the head has moved since, which shifts a few equations in every batch
            z = sums.z[:, inputs, sums.last :]
            powers, axes = torch.linalg.eigh((z @ z.mT).mean(dim=0) / z.shape[2])
            drift = (axes * (powers - 2 * powers.median()).relu()) @ axes.T
            error = error + _kron(drift, torch.diag(1.0 * (torch.arange(columns) >= sums.last)))
        z = sums.z[batches][:, inputs, :columns].flatten(1)
        return (
            outputs.flatten(1),
            p.flatten(1),
            variance.flatten(1),
            a,
            z,
            error + _JITTER * torch.eye(z.shape[1]),
        )

    def fit(self, columns: int, steps: int) -> None:
        total, rows, width = self.sums.q.shape
        rows *= len(self.bias)
        some = min(width, max(2, int(math.sqrt(min(MAX_PRODUCTS / rows, 256**2))) // columns))
        count = min(total, max(1, int(min(MAX_PRODUCTS / (some * columns) ** 2, 5000) / rows)))
        optimizer = Adam(self.parameters(), RATE)
        for step in range(steps):
            batches, inputs = (
                torch.randperm(size, generator=self.draws)[:n] for size, n in ((total, count), (width, some))
            )
            _, _, variance, a, z, error = self.system(batches, inputs, columns)
            a = a * ((1 + self._unexplained()) * variance).sqrt()[..., None]
            lower, failed = torch.linalg.cholesky_ex(a.mT @ a + error)
            if failed.any():  # float32 cannot hold this sample's covariance
                continue
            white = torch.linalg.solve_triangular(lower, z[..., None], upper=False)
            surprise = white.square().sum() / 2 + lower.diagonal(dim1=1, dim2=2).log().sum()
            optimizer.zero_grad()
            torch.autograd.backward(surprise * total * width / (count * some) + self._prior())
            optimizer.lr = RATE * min(1, 2 * (1 - step / steps))
            optimizer.step()

    def _unexplained(self) -> Tensor:
        """The true p depends on the others' columns too, which adds noise along J."""
        return self.hidden**2 * bool(self.loss.classes)

    def _prior(self) -> Tensor:
        """The known labels' loss, and a penalty on the weights."""
        outputs, y = self(self.known_h)[0], self.known_y
        if not self.loss.classes:
            loss = (outputs - y).square().sum() / 0.6
        elif self.loss.link_name == "sigmoid":
            loss = nn.functional.binary_cross_entropy_with_logits(outputs, y, reduction="sum")
        else:
            loss = -(outputs.log_softmax(dim=1) * y).sum()
        penalties = (
            (self.inner, 0.3),
            (self.outer, 0.3),
            (self.earlier, 2),
            (self.unevenness, 2),
            (self.gain, 100),
        )
        total: Tensor = loss + sum(weight * values.square().sum() for values, weight in penalties)
        return total

    @torch.no_grad()
    def infer(self, columns: int, count: int) -> list[Guess]:
        """For the first `count` rows: the stand-in's own predictions, and those given the equations."""
        guesses = np.full((2, count, len(self.bias)), np.nan)
        for batch, rows in enumerate(self.sums.rows):
            if not (wanted := (rows >= 0) & (rows < count)).any():
                continue
            system = self.system(torch.tensor([batch]), torch.arange(self.sums.q.shape[2]), columns)
            outputs, p, variance, a, z, error = (each[0].double() for each in system)
            if not self.loss.classes:
                found = p - variance * (a @ torch.linalg.solve((a.T * variance) @ a + error, z))
            else:
                found = propagate(a, a.T @ p - z, error + self._unexplained() * (a.T * variance) @ a, p)
            guesses[:, rows[wanted]] = torch.stack([outputs, found]).view(2, len(rows), -1)[:, wanted].numpy()
        return list(guesses)


def propagate(a: Tensor, z: Tensor, error: Tensor, p: Tensor) -> Tensor:
    """The log odds of each y in {0, 1}, given z = Aᵀy + e, the covariance of e, and the prior chances p."""
    means, variances, odds = p, p * (1 - p), p.logit()  # of the Gaussians that stand for the priors
    for _ in range(ROUNDS):
        lower = torch.linalg.cholesky((a.T * variances) @ a + error)
        white = torch.linalg.solve_triangular(lower, torch.column_stack([z - a.T @ means, a.T]), upper=False)
        power, pull = white[:, 1:].square().sum(dim=0), white[:, 0] @ white[:, 1:]
        # What the equations say of each y, with its own Gaussian left out.
        others = (1 - variances * power).clamp(min=1e-6)
        precision, shift = power / others, (pull + power * means) / others
        odds = p.logit() + shift - precision / 2
        chance = odds.sigmoid()
        own = (1 / (chance * (1 - chance)).clamp(min=1e-4) - precision).clamp(min=0.5)
        variances = (variances + 1 / own) / 2
        means = (means + (chance * (own + precision) - shift) / own) / 2
    return odds


def _kron(first: Tensor, second: Tensor) -> Tensor:
    return (first[..., :, None, :, None] * second[:, None, :]).flatten(-2).flatten(-3, -2)


def _unit(covariance: Tensor) -> Tensor:
    return covariance / covariance.diagonal().mean()
