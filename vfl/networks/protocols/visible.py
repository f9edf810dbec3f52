"""What P0, P1 and P2 share: embeddings travel to the active party, which runs the head in the clear."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from parties.net import Roster
from vfl.networks.modules.model import Model, check_finite
from vfl.networks.protocols.embeddings import Embeddings, MaskedSum
from vfl.networks.role import Batch, LevelContext, LevelProtocol, Predictor, Role
from vfl.plan.disclosure import Fact, Topic, active_learns, limits, names
from vfl.plan.shapes import LayerShapes
from vfl.plan.terms import NetworkTerms


def output(model: Model, terms: NetworkTerms, embeddings: Sequence[Tensor]) -> Tensor:
    """The head's output, from the active party's embedding and then the passive parties'."""
    own, *others = embeddings
    if terms.combine == "sum" and len(others) > 1:
        others = [torch.stack(others).sum(dim=0)]
    return model.output([own, *others])


def head_inputs(terms: NetworkTerms, bottoms: Mapping[str, LayerShapes]) -> int:
    own, *others = (bottom.outputs for bottom in bottoms.values())
    return own + (others[0] if terms.combine == "sum" else sum(others))


class Forward(Predictor):
    """The forward pass, at either kind of party."""

    def __init__(self, context: LevelContext) -> None:
        self.context = context
        carrier = MaskedSum if context.terms.masks_embeddings(context.net.roster) else Embeddings
        self.embeddings = carrier(context.net, context.shapes)

    def send(self, x: Tensor) -> Tensor:
        """Passive party: sends H, and returns it with its graph."""
        h = self.context.defense_chain.embedding(self.context.model.embed(x))
        self.embeddings.send(h)
        return h

    def predict(self, x: Tensor) -> Tensor | None:
        with torch.no_grad():
            if self.context.net.is_active:
                own = self.context.model.embed(x)
                return output(self.context.model, self.context.terms, [own, *self.embeddings.collect(len(x))])
            self.send(x)
            return None


class VisibleRole(Role):
    """One party's side of training with visible embeddings. A level's role adds only how δ gets back."""

    def __init__(self, context: LevelContext) -> None:
        super().__init__(context)
        self.net = context.net
        self.forward = Forward(context)
        self.last_embeddings: list[Tensor] = []  # at the active party: the head's inputs in the last step

    def predict(self, x: Tensor) -> Tensor | None:
        return self.forward.predict(x)

    def backward_head(self, batch: Batch) -> tuple[float, list[Tensor]]:
        """Active party: fills its own gradients. Returns the loss, and δ for each passive party.

        δ is the gradient of the mean loss. Under the masked sum the list holds one tensor many times.
        """
        loss, raw = self.head_gradients(batch, self.forward.embeddings.collect(len(batch.x)))
        deltas = [self.release(batch, delta) for delta in raw]
        return loss, deltas * (len(self.net.passives) // len(deltas))

    def release(self, batch: Batch, delta: Tensor) -> Tensor:
        """δ as it leaves, after this party's defences."""
        assert batch.y is not None
        defended = self.context.defense_chain.gradient(delta, batch.y)
        for observer in self.model.observers:
            observer.released(delta, defended)
        return defended

    def head_gradients(
        self, batch: Batch, seen: Sequence[Tensor], own: Tensor | None = None
    ) -> tuple[float, list[Tensor]]:
        """The local part of `backward_head`, for the others' embeddings `seen`. No δ is defended yet."""
        own = self.model.embed(batch.x) if own is None else own
        self.last_embeddings = [own.detach(), *seen]
        leaves = [h.detach().requires_grad_() for h in seen]
        loss = batch.mean_loss(self.context.loss, output(self.model, self.context.terms, [own, *leaves]))
        check_finite(loss, "the loss")
        penalties = [
            term for h in leaves for term in self.context.defense_chain.penalties(batch.x, h, batch.y)
        ]
        torch.autograd.backward([loss, *penalties])
        deltas = [_gradient(h) for h in leaves]
        for observer in self.model.observers:
            observer.head_ran(seen, deltas)
        return loss.item(), deltas

    def backward_bottom(self, batch: Batch, h: Tensor, delta: Tensor | None) -> None:
        """Passive party: adds the gradients that follow from δ, if it has δ, and from its own penalties."""
        penalties = self.context.defense_chain.penalties(batch.x, h, None)
        for observer in self.model.observers:
            observer.penalised(penalties)
        terms = penalties + ([] if delta is None else [(h * delta).sum()])
        if h.requires_grad and terms:
            torch.autograd.backward(terms)


def _gradient(leaf: Tensor) -> Tensor:
    return torch.zeros_like(leaf) if leaf.grad is None else leaf.grad


class VisibleProtocol(LevelProtocol):
    """The protocol of a level that shows embeddings. A subclass adds its roles, and what they disclose."""

    def predictor(self, context: LevelContext, weights: Mapping[str, NDArray[Any]]) -> Predictor:
        context.model.load(weights)
        return Forward(context)


def disclose_embeddings(terms: NetworkTerms, roster: Roster) -> list[Fact]:
    passives, masked = names(roster.passives), terms.masks_embeddings(roster)
    summary = (
        f'Treat the columns of {passives} as shown to "{roster.active}", which can work them out from the '
        'embeddings without knowing any row. level = "P3" or "P4" closes that.'
    )
    seen = f"The embedding of every row from {passives}"
    if masked:
        seen = f"The sum of the embeddings of {passives} for every row"
    facts = active_learns(
        roster,
        f"{seen}, in training, validation and prediction"
        + ("; each one alone is masked." if masked else "."),
        "From a linear bottom (the default), the prepared columns themselves, up to their order and sign, "
        "for the training and validation rows. It needs no known row: a batch's embeddings of several epochs "
        "span its columns, and since it knows every row's gradient it can replay the optimiser to tell them "
        "apart. That takes about as many epochs as there are columns for each value of the embedding. Fewer "
        "epochs, a deeper bottom or a scored row show a part of the same. A few known rows add each column's "
        "meaning and scale.",
    )
    if masked:
        facts += limits(
            "A passive party's embedding is unmasked if all the other parties collude against it."
        )
    facts.append(Fact(Topic.COLUMNS, summary))
    return facts + limits(
        "A module that a party passes in keeps its first weights. Torch draws those from a 32-bit seed, "
        "which a partner can search, and it can then invert the first embeddings. Default bottoms, widths "
        "and lazy layers are drawn in secret."
    )
