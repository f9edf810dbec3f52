"""Features from predictions (Luo et al., ICDE 2021), which the active party gets at every level.

The paper hands the attacker the whole model. Here it must first learn the model from the rows that it knows.
Rows are the validation rows, and `known` counts among them.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from parties.crypto.randomness import Stream, derive
from vfl.audit.attack import Attack
from vfl.audit.attacks.completion import embed
from vfl.audit.knowledge import Floats, Guess, Known
from vfl.audit.learners import FEWEST_ROWS, Ridge, standardise
from vfl.audit.view import AttackerView
from vfl.networks.modules.adam import Adam
from vfl.networks.modules.layers import perceptron

HIDDEN, STEPS, BATCH = 32, 200, 512


@dataclass(frozen=True)
class _Scene:
    own: Floats
    outputs: Floats  # less the attacker's own term, where it knows that
    causes: Floats  # those of its own columns that still bear on the outputs
    model: Ridge  # outputs from the causes and the victim's features

    @classmethod
    def of(cls, view: AttackerView, known: Known) -> "_Scene | None":
        if view.predictions is None or len(known) < FEWEST_ROWS:
            return None
        own = causes = standardise(view.x_validation)
        outputs: Floats = view.predictions.astype(np.float64)
        if view.additive and (term := embed(view, view.validation_inputs)) is not None:
            outputs, causes = outputs - term, own[:, :0]
        if view.shapes.task == "multiclass":  # probabilities fix logits only up to a constant
            outputs = outputs[:, 1:] - outputs[:, :1]
        outputs = standardise(outputs)
        return cls(
            own,
            outputs,
            causes,
            Ridge.fit(np.hstack([causes[known.rows], known.values]), outputs[known.rows]),
        )


class EquationSolving(Attack):
    """Treats each prediction as an equation in the row's features."""

    name, secret, rows = "equation solving", "features", "validation"

    def guess(self, view: AttackerView, known: Known) -> list[Guess]:
        """Of the features that fit a prediction, the likeliest. Given enough outputs, the true ones."""
        if (scene := _Scene.of(view, known)) is None:
            return []
        prior = Ridge.fit(scene.own[known.rows], known.values)
        expected, weights = prior(scene.own), scene.model.weights[scene.causes.shape[1] :]
        spread, noise = (r.T @ r / len(r) for r in (prior.residuals, scene.model.residuals))
        gain = np.linalg.pinv(weights.T @ spread @ weights + noise, hermitian=True) @ weights.T @ spread
        return [expected + (scene.outputs - scene.model(np.hstack([scene.causes, expected]))) @ gain]


class Generative(Attack):
    """Trains a network to invent features that would give the same predictions."""

    name, secret, rows = "generative", "features", "validation"

    def guess(self, view: AttackerView, known: Known) -> list[Guess]:
        if (scene := _Scene.of(view, known)) is None:
            return []
        own, outputs, causes, values, weights, offset = (
            torch.tensor(array, dtype=torch.float32)
            for array in (
                scene.own,
                scene.outputs,
                scene.causes,
                known.values,
                scene.model.weights,
                scene.model.offset,
            )
        )
        stream, draws = Stream(derive("generative attack")), torch.Generator().manual_seed(0)
        clues, rows = torch.cat([own, outputs], dim=1), torch.from_numpy(known.rows)
        bend = perceptron((causes.shape[1] + known.columns, HIDDEN, outputs.shape[1]), stream)
        generator = perceptron((clues.shape[1], HIDDEN, known.columns), stream)

        def misfit(batch: Tensor, features: Tensor) -> Tensor:
            """Of the stand-in for the model: the linear fit, and a small network for what that leaves."""
            inputs = torch.cat([causes[batch], features], dim=1)
            return nn.functional.mse_loss(inputs @ weights + offset + bend(inputs), outputs[batch])

        guesses, optimizers = [], (Adam(bend.parameters(), 0.01), Adam(generator.parameters(), 0.01))
        for step in range(2 * STEPS):
            some = torch.randint(len(rows), (min(BATCH, len(rows)),), generator=draws)
            if step < STEPS:
                loss = misfit(rows[some], values[some]) + 1e-2 * sum(
                    p.square().sum() for p in bend.parameters()
                )
            else:
                batch = torch.randint(len(clues), (min(BATCH, len(clues)),), generator=draws)
                loss = misfit(batch, generator(clues[batch])) / known.columns
                loss = loss + nn.functional.mse_loss(generator(clues[rows[some]]), values[some])
            optimizer = optimizers[step >= STEPS]
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            if step - STEPS + 1 in (STEPS // 8, STEPS // 3, STEPS):  # with few known rows it soon overfits
                guesses.append(generator(clues).detach().numpy())
        return guesses
