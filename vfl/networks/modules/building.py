"""A party's bottom and head, from what the user gave: a module, hidden widths, or nothing."""

import copy
import math
import reprlib
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin

from parties.crypto.randomness import Stream
from parties.errors import InputError
from parties.workers import machine_memory
from vfl.networks.modules.generator import own_generator
from vfl.networks.modules.layers import draw, flatten, perceptron, trained

DEFAULT_HEAD = (64, 32)
MAX_WIDTH = 1 << 16
MAX_LAYERS = 1 << 10
MAX_WEIGHTS = 1 << 32

_LEAST_BYTES = 16  # of a weight in training: itself, its gradient and Adam's two moments


def build_module(given: Any, sample: Tensor, outputs: int, stream: Stream, what: str) -> nn.Sequential:
    """A flat Sequential in evaluation mode that maps rows like `sample` to one vector each.

    A given module is copied with its weights; only its lazy layers are drawn. Widths, or None for no hidden
    layer, give a perceptron that ends in `outputs`. `what` names the module in errors.
    """
    if isinstance(given, nn.Module):
        module = nn.Sequential(*flatten(_materialise(copy.deepcopy(given), sample, stream, what)))
    else:
        widths = layer_widths(given, what, math.prod(sample.shape[1:]), outputs)
        module = nn.Sequential(*([nn.Flatten()] if sample.ndim > 2 else []), *perceptron(widths, stream))
    return module.eval()


def layer_widths(given: Any, what: str, inputs: int = 1, outputs: int = 1) -> tuple[int, ...]:
    """Of the perceptron that `given` stands for. One that cannot be trained here is refused."""
    hidden = () if given is None else given
    if not isinstance(hidden, Sequence) or not all(type(w) is int and 0 < w <= MAX_WIDTH for w in hidden):
        raise InputError(
            f"{what} must be a torch module, or the widths of hidden layers (each 1 to {MAX_WIDTH:,}) "
            f"such as [32]; it is {reprlib.repr(given)}."
        )
    if len(hidden) > MAX_LAYERS:
        raise InputError(f"{what} has {len(hidden):,} layers, and the limit is {MAX_LAYERS:,}. List fewer.")
    widths = (inputs, *hidden, outputs)
    weights = sum((before + 1) * after for before, after in pairwise(widths))
    limit = min(MAX_WEIGHTS, (machine_memory() or math.inf) / _LEAST_BYTES)
    if weights > limit:
        raise InputError(
            f"{what} would have {weights:,} weights or more, at {_LEAST_BYTES} bytes each in training. The "
            f"limit on this machine is {limit:,.0f} weights. Make its layers narrower."
        )
    return widths


def stand_in(given: Any, what: str) -> nn.Module:
    """A module with the kinds of layer that `given` stands for, but not their sizes."""
    return given if isinstance(given, nn.Module) else perceptron([1] * len(layer_widths(given, what)))


def _materialise(module: nn.Module, sample: Tensor, stream: Stream, what: str) -> nn.Module:
    lazy = [m for m in module.modules() if isinstance(m, LazyModuleMixin) and m.has_uninitialized_params()]
    try:
        with torch.no_grad(), own_generator(0):
            result = module.eval()(sample)
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        raise InputError(
            f"{what} cannot take float32 rows of shape {tuple(sample.shape[1:])}: {error}. Categories and "
            "missing values widen a table; nn.LazyLinear as the first layer takes any width."
        ) from error
    if not isinstance(result, Tensor) or result.ndim != 2 or len(result) != len(sample):
        raise InputError(f"{what} must return one vector for each row. End it with nn.Flatten().")
    for layer in lazy:
        if any(parameter.ndim > 1 for parameter in trained(layer)):
            draw(layer, stream)
    return module
