"""The default model and plan on shares, which take few, large steps, since rounds cost most on a long link.

They apply where no party has chosen a module, an optimiser or a rate of its own. At P3 and P4 each party then
whitens its features at home. In splitVFL the embeddings are added, and the head has no matrix to multiply by.

Assumes:  parties follow the protocol.
Reveals:  whether every party leaves its model to the defaults.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from parties.data import Preprocessor
from parties.net import ACTIVE, PASSIVE, Array, Message
from vfl.networks.modules.building import DEFAULT_HEAD
from vfl.networks.modules.layers import AddParts, Magnitudes, SignedSum, linear
from vfl.networks.stages import Prepared
from vfl.plan.batches import Defaults
from vfl.plan.level import Level
from vfl.plan.shapes import ModelShapes
from vfl.plan.terms import NetworkTerms

IS_STOCK = Message("is_stock", ACTIVE | PASSIVE, ACTIVE | PASSIVE, Array(np.bool_))

SMALL_HEAD = (16,)  # on shares, traffic grows with the hidden units
MOST_FEATURES = 1024  # of one party, which whitening must afford

_BATCH, _LINEAR_BATCH = 2048, 1 << 14  # the least rows of a batch
_STEPS, _FEW_FEATURES = 100, 48
_WHOLE_STEPS = 60  # for a table that is one batch
_LINEAR_STEPS, _LINEAR_ROW_PASSES = 9, 180_000
_CONVERGING_STEPS = 40
_WHITENED_ROWS = 1 << 15
_ROWS_PER_INPUT = 200  # the least for which a bottom is given magnitudes too
_RIDGE, _MOST_VARIANCE = 0.03, 2.5  # the second keeps the rates safe for any table


def default_head(level: Level, is_recent: bool = True) -> tuple[int, ...]:
    """Where the stock model does not apply. A batch rule that binds the head counts its weights."""
    return (
        SMALL_HEAD
        if "active" in level.gradient_receivers or (level.on_shares and is_recent)
        else DEFAULT_HEAD
    )


def allows_stock(terms: NetworkTerms) -> bool:
    """Whether the terms leave model and plan open. Hidden embeddings in aggVFL keep Adam's usual plan."""
    level, plain = terms.level, NetworkTerms(model=terms.model, level=terms.level)
    names = ("learning_rate", "learning_rate_decay", "weight_decay", "l1", "embedding_size")
    is_untuned = (
        all(getattr(terms, name) == getattr(plain, name) for name in names) and not level.tunes_optimizer
    )
    return is_untuned and (level.shares_optimizer or (level.on_shares and not terms.additive))


def hidden_sizes(outputs: int) -> tuple[int, tuple[int, ...]]:
    """The stock embedding size and head where gradients are opened.

    That head must stay secret: under a public one, a party that knew the slopes could solve for the labels.
    """
    return max(4, outputs), (max(8, 2 * outputs),)


def leaves_open(features: int, *given: object) -> bool:
    """Whether one party can take the stock model: it has chosen nothing, and can afford to whiten."""
    return all(each is None for each in given) and features <= MOST_FEATURES


def stock_top(terms: NetworkTerms, outputs: int) -> tuple[int, nn.Sequential | None]:
    """The size of the stock model's embeddings at P3 and P4, and its head."""
    if terms.additive:
        return outputs, None
    size = outputs * max(4, 2 * math.ceil(8 / outputs))  # sixteen or more, and an even number for each output
    return size, nn.Sequential(AddParts(size), nn.ReLU(), SignedSum(outputs))


def bent_features(terms: NetworkTerms, preprocessor: Preprocessor, rows: int, active: bool) -> list[int]:
    """The numbers whose magnitudes a stock bottom takes too. A short run is slow to find such bends."""
    if terms.additive or (active and terms.level.gradient_receivers):  # it has no bottom then
        return []
    used = (column for column in preprocessor.columns if column.reason is None)
    places = [column.features.start for column in used if column.kind in ("number", "date")]
    inputs = preprocessor.shape[0] + len(places)
    return places if inputs <= min(MOST_FEATURES, rows // _ROWS_PER_INPUT) else []


def adapt(stage: Prepared, is_recent: bool) -> Prepared:
    """The stage with this level's default modules. A run that an earlier release began keeps that one's."""
    terms, net, is_untouched = stage.terms, stage.net, bool(stage.rows.preprocessor.untouched)
    features = 0 if is_untouched else math.prod(stage.data.x.shape[1:])
    init = stage.session.spec.init  # whose modules the run keeps, even at a rate of the user's own
    is_stock = is_recent and (allows_stock(terms) if init is None else bool(init.model.get("is_stock")))
    if is_stock:
        party = stage.session.spec.party
        given = (stage.bottom, stage.head, party.optimizer, party.lr_scheduler, *stage.encoder)
        is_stock = leaves_open(features, *given) and not is_untouched
        if net.is_active:
            is_stock = all([is_stock, *(bool(peer.recv(IS_STOCK)) for peer in net.passives)])
            net.broadcast(IS_STOCK, np.array(is_stock))
        else:
            net.active.send(IS_STOCK, np.array(is_stock))
            is_stock = bool(net.active.recv(IS_STOCK)) and is_stock
    if not is_stock:
        return replace(stage, head=default_head(terms.level, is_recent)) if stage.head is None else stage
    encoder: list[nn.Module] = [nn.Flatten()] * (stage.data.x.ndim > 2)
    x, preprocessor = stage.data.x[:_WHITENED_ROWS], stage.rows.preprocessor
    rows = init.report["rows"]["train"] if init else len(stage.data.x)
    bent = bent_features(terms, preprocessor, rows, net.is_active)
    if bent and x.shape[1:] == preprocessor.shape:
        encoder.append(Magnitudes(bent))
        x, features = encoder[-1](torch.tensor(x)).numpy(), features + len(bent)
    if terms.level.gradient_receivers:
        size, widths = hidden_sizes(stage.loss.outputs)
        terms = replace(terms, embedding_size=size)
        return replace(stage, terms=terms, encoder=tuple(encoder), head=widths, is_stock=True)
    size, head = stock_top(terms, stage.loss.outputs)
    bottom = linear(features, size, stage.stream("stock"))
    # Small weights let the first long steps choose directions, and biases spread the kinks that SGD leaves.
    scale, spread = (0.1, 0.0) if terms.additive else (0.5, 0.35)
    with torch.no_grad():
        bottom.weight.mul_(scale)
        bottom.bias.mul_(spread * math.sqrt(features))
    stage.start_at_class_frequencies(bottom if head is None else head[-1])
    if features:
        encoder.append(_whitening(x, power=0.5 if terms.additive else 0.25))
    return replace(
        stage, encoder=tuple(encoder), bottom=bottom if features else None, head=head, is_stock=True
    )


def _whitening(x: NDArray[np.float32], power: float) -> nn.Linear:
    """A frozen layer that centres the features, and divides each principal axis by a power of its variance.

    A half whitens them, which suits a linear model. A network gains from keeping the main axes longer.
    """
    values = x.reshape(len(x), -1).astype(np.float64)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(values.T)))
    divisors = np.maximum((variances + _RIDGE) ** power, np.sqrt(variances.clip(0) / _MOST_VARIANCE))
    matrix, layer = axes / divisors @ axes.T, linear(len(axes), len(axes)).requires_grad_(False)
    layer.weight.copy_(torch.from_numpy(matrix))
    layer.bias.copy_(torch.from_numpy(-matrix @ values.mean(axis=0)))
    return layer


def stock_defaults(terms: NetworkTerms, shapes: ModelShapes, rows: int) -> Defaults:
    """Tuned on validation rows of several tables. More parties, who may repeat columns, get lower rates."""
    features, link = sum(bottom.inputs for bottom in shapes.bottoms.values()), shapes.loss.link_name
    steps = round(_STEPS * min(2, max(1, features / _FEW_FEATURES))) if rows >= 2 * _BATCH else _WHOLE_STEPS
    size = _least_rows(terms, rows, steps, min(2 * _BATCH, max(_BATCH, rows // 20)))
    if not terms.level.shares_optimizer:
        rate, steps = (0.08, 80) if rows >= _LINEAR_BATCH else (0.13, 110)
        return Defaults(rate, size, steps=steps, prior=12.0, is_stock=True)
    rate, momentum, epochs, prior = 0.5 if link == "identity" else 3.0, 0.8, 10, 20.0
    if terms.additive:
        steps = min(60, max(_LINEAR_STEPS if link == "sigmoid" else 30, _LINEAR_ROW_PASSES // rows))
        steps = max(steps, _CONVERGING_STEPS * terms.converges)
        rate, momentum = (0.8, 0.65) if link == "identity" else (4.5, 0.4)
        size, epochs, prior = _least_rows(terms, rows, steps, _LINEAR_BATCH), _LINEAR_STEPS, 2.0
    # A smaller batch is noisier, and bears only a smaller rate.
    rate *= min(1, (terms.batch_size or size) / min(rows, _BATCH)) * 2 / len(shapes.bottoms)
    return Defaults(rate, size, epochs, steps, prior, momentum=momentum, is_stock=True)


def _least_rows(terms: NetworkTerms, rows: int, steps: int, most: int) -> int:
    """Where the epochs are given, batches shrink to give the steps."""
    return min(most, max(128, rows * terms.epochs // steps)) if terms.epochs else most
