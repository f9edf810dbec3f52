"""Model completion (Fu et al., USENIX Security 2022): a trained bottom has learnt from everyone's labels."""

import numpy as np
import torch

from vfl.audit.attack import Attack
from vfl.audit.knowledge import Floats, Guess, Known
from vfl.audit.learners import learn
from vfl.audit.view import AttackerView
from vfl.networks.modules.feeding import Features, as_batch
from vfl.networks.modules.model import Model


def embed(view: AttackerView, inputs: Features) -> Floats | None:
    """The embeddings of this party's trained bottom, if it has one."""
    if view.bottom is None:
        return None
    model = Model(view.bottom).eval()
    model.candidates = view.linked
    with torch.no_grad():
        chunks = (as_batch(inputs[start : start + 2048]) for start in range(0, len(inputs), 2048))
        return torch.cat([model.embed(chunk) for chunk in chunks]).numpy()


class ModelCompletion(Attack):
    """Turns its own trained part of the model into a predictor of the label."""

    name, secret = "model completion", "labels"

    def guess(self, view: AttackerView, known: Known) -> list[Guess]:
        if (h := embed(view, view.inputs)) is None:
            return []
        guesses = [h] if view.additive else []
        if known.columns == 1:  # training stretches the embeddings along the label
            centred = h - h.mean(axis=0)
            guesses.append(centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1:])
        return guesses + learn(h, known)
