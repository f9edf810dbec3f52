"""Each party's contribution to a network's outputs, and its reasons.

1. Each passive party sends the embeddings of its average row and of the scored rows.
2. Contributions are Shapley values over the parties, in which an absent party has its average row. Where
   embeddings are added, that is each one's distance from the average, exactly.
3. A party ranks its own reasons by integrated gradients (Sundararajan et al., 2017), which are exact for a
   linear model. Under a head it is sent the slope for that, taken while all other parties stay average.

Assumes:  parties follow the protocol.
Reveals:  those embeddings, or their masked sum, and the codes of shared reasons, to the active party; the
          head's slope along its own embeddings, to a passive party that shares reasons.
"""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from parties.data import Preprocessor, TableSpec
from parties.errors import InputError
from parties.net import ACTIVE, PASSIVE, Array, Message, Roster
from vfl.networks.learner import PREDICTION_ROWS
from vfl.networks.protocols.embeddings import Embeddings
from vfl.networks.protocols.visible import Forward, output
from vfl.networks.role import LevelContext, Predictor
from vfl.objectives.binning import Integers
from vfl.plan.disclosure import Fact, active_learns, passives_learn
from vfl.plan.terms import NetworkTerms
from vfl.runtime.sharing import REASONS_OF_A_PARTY, Explanation, Reasons, offer_reasons

UNMASKED = Message("unmasked", ACTIVE, PASSIVE, Array(np.bool_))
SLOPES = Message("head_slopes", ACTIVE, PASSIVE, Array(np.float32))
CODES = Message("reason_codes", PASSIVE, ACTIVE, Array(np.int32))

MAX_PLAYERS = 10  # under a head, which runs for every subset of them
_PATH = (torch.arange(8).float() + 0.5) / 8


def check(context: LevelContext, predictor: Predictor, spec: TableSpec) -> None:
    terms, level, party, is_active = (
        context.terms,
        context.terms.level,
        context.net.name,
        context.net.is_active,
    )
    if type(predictor) is not Forward and not level.on_shares:
        raise InputError(f"The level {level.name} predicts in its own way, and cannot explain a score.")
    if not terms.additive and len(context.net.roster.holders) > MAX_PLAYERS:
        raise InputError(f"A head's score can be explained among {MAX_PLAYERS} parties at most.")
    if level.keeps_weights_shared:
        raise InputError(
            f"At {level.name} no party holds its weights, so none can explain a score. Train at P3."
        )
    if terms.align.top_k > 1:
        raise InputError("A score of several linked rows cannot be explained. Train with top_k = 1.")
    if level.shows_embeddings:
        return
    if not terms.additive:
        raise InputError(
            f"Explaining splitVFL shows the embeddings, which {level.name} hides. "
            "Train a Scorecard or AggVFL, "
            "or train at plain P2."
        )
    if not is_active and "reasons" not in spec.share:
        raise InputError(
            f'At {level.name} a contribution shows the output of "{party}" for each row. '
            "If that party accepts "
            'it, add "reasons" to its share.'
        )


class Explainer:
    """One party's side. Every holder calls `explain` with the same rows."""

    def __init__(
        self, context: LevelContext, predictor: Predictor, preprocessor: Preprocessor, spec: TableSpec
    ) -> None:
        net, terms = context.net, context.terms
        self._context, self._net, self._model = context, net, context.model
        used = (column for column in preprocessor.columns if column.reason is None)
        columns = [c.name for c in used for _ in range(c.features.stop - c.features.start)]
        gives = context.shapes.outputs == 1 and (net.is_active or "reasons" in spec.share)
        self._own = Reasons.of(net.name, spec, columns, net.is_active)
        consent = Reasons(self._own.texts if gives else []) if "reasons" in spec.share else None
        self._offers, self._players = offer_reasons(net, consent), list(net.roster.holders)
        is_masked = terms.masks_embeddings(net.roster) and not terms.level.on_shares
        if is_masked and net.is_active:
            net.broadcast(UNMASKED, np.array(len(self._offers) == len(net.passives)))
        if is_masked:
            is_masked = (
                len(self._offers) < len(net.passives)
                if net.is_active
                else not (net.active.recv(UNMASKED) and consent)
            )
        self._carrier = Embeddings(net, context.shapes)
        if is_masked:
            assert isinstance(predictor, Forward)
            self._carrier, self._players[1:] = predictor.embeddings, ["+".join(net.roster.passives)]
        self._gives = gives and (net.is_active or not is_masked)
        self._offers = {k: v for k, v in self._offers.items() if v.texts and not is_masked}
        self._average = torch.from_numpy(preprocessor.average)[None]
        self._usual = self._embed(self._average)

    def explain(self, x: NDArray[np.float32]) -> Explanation | None:
        chunks = (np.array(x[start : start + PREDICTION_ROWS]) for start in range(0, len(x), PREDICTION_ROWS))
        found = [self._explain(torch.from_numpy(chunk)) for chunk in chunks]
        if not self._net.is_active:
            return None
        parts = np.concatenate([each for each, _ in found], axis=1)
        texts = {name: offer.texts for name, offer in self._offers.items()}
        texts = ({self._net.name: self._own.texts} if self._gives else {}) | texts
        reasons = {name: (texts[name], np.concatenate([codes[name] for _, codes in found])) for name in texts}
        notes = [
            "The passive parties' embeddings are masked, so they have one contribution together, "
            "and no reasons. "
            'To tell them apart, each must add "reasons" to its share.'
        ] * (len(self._players) < len(self._net.roster.holders))
        with torch.no_grad():
            base = self._output(self._usual)[0].double().numpy()
        return Explanation(base, dict(zip(self._players, parts, strict=True)), reasons, notes)

    def _embed(self, x: Tensor) -> list[Tensor]:
        """At the active party, every player's embeddings."""
        with torch.no_grad():
            own = self._model.embed(x)
            if self._net.is_active:
                return [own, *self._carrier.collect(len(x))]
            self._carrier.send(self._context.defense_chain.embedding(own))
        return []

    def _output(self, embeddings: Sequence[Tensor]) -> Tensor:
        rows = max(map(len, embeddings))
        return output(self._model, self._context.terms, [h.expand(rows, -1) for h in embeddings])

    def _explain(self, x: Tensor) -> tuple[NDArray[np.float64], dict[str, Integers]]:
        net, seen, has_head, codes = self._net, self._embed(x), not self._context.terms.additive, {}
        if not net.is_active:
            if self._gives:
                size = self._context.shapes.bottoms[net.name].outputs
                slopes = torch.from_numpy(net.active.recv(SLOPES, len(x), size)) if has_head else None
                net.active.send(CODES, self._rank(x, slopes).astype(np.int32))
            return np.empty(0), {}
        for name, offer in self._offers.items():
            if has_head:
                net.channels[name].send(SLOPES, self._slopes(seen, self._players.index(name)).numpy())
            codes[name] = net.channels[name].recv(CODES, len(x), REASONS_OF_A_PARTY).astype(np.int64)
            if codes[name].min() < -1 or codes[name].max() >= len(offer.texts):
                raise net.channels[name].broke_protocol("a reason's code is out of range")
        if self._gives:
            codes[net.name] = self._rank(x, self._slopes(seen, 0) if has_head else None)
        with torch.no_grad():
            if has_head:
                return self._shapley(seen), codes
            return np.array(
                [h.double() - usual.double() for h, usual in zip(seen, self._usual, strict=True)]
            ), codes

    def _shapley(self, seen: list[Tensor]) -> NDArray[np.float64]:
        players, values = len(seen), np.zeros((len(seen), len(seen[0]), self._context.shapes.outputs))
        for present in product((False, True), repeat=players):
            chosen = [h if here else usual for h, usual, here in zip(seen, self._usual, present, strict=True)]
            outputs = self._output(chosen).double().numpy()
            for player, here in enumerate(present):
                weight = 1 / (players * math.comb(players - 1, sum(present) - here))
                values[player] += outputs * (weight if here else -weight)
        return values

    def _slopes(self, seen: list[Tensor], player: int) -> Tensor:
        """The head's mean slope on the way from a player's average embedding to its own."""
        h, usual = seen[player], self._usual[player]
        path = (usual + _PATH[:, None, None] * (h - usual)).flatten(0, 1).requires_grad_()
        outputs = self._output([*self._usual[:player], path, *self._usual[player + 1 :]])
        return torch.autograd.grad(outputs.sum(), path)[0].reshape(len(_PATH), *h.shape).mean(dim=0)

    def _rank(self, x: Tensor, slopes: Tensor | None) -> Integers:
        total = torch.zeros_like(x)
        for share in _PATH if x.numel() else ():
            point = (self._average + share * (x - self._average)).requires_grad_()
            h = self._model.embed(point)
            if h.requires_grad:
                total += torch.autograd.grad(
                    (h if slopes is None else h * slopes).sum(), point, materialize_grads=True
                )[0]
        return self._own.ranked((total / len(_PATH) * (x - self._average)).flatten(1).double().numpy())


def disclose(terms: NetworkTerms, roster: Roster) -> list[Fact]:
    level, consent = terms.level, 'lists "reasons" under share'
    if level.keeps_weights_shared or not (level.shows_embeddings or terms.additive):
        return []
    learned = (
        "If the parties explain scores: the embedding of each passive party's average row. Of one that "
        f"{consent}: the texts of its reasons, and the codes of its first {REASONS_OF_A_PARTY} for each row, "
        "which "
        "no defence covers."
    )
    if level.on_shares:
        learned += " That needs every passive party to agree, since each then sends its output for each row."
    elif terms.masks_embeddings(roster):
        learned += " If all of them do, their embeddings then go unmasked."
    slopes = (
        f"If the parties explain scores, and it {consent}: "
        "the head's slope along its own embedding of each row, "
        "taken while the other parties' rows are average. That tells it how its own columns move the score, "
        "which no defence of the labels covers."
    )
    return active_learns(roster, learned) + passives_learn(roster, *[slopes] * (not terms.additive))
