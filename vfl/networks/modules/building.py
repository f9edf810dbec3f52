"""A party's bottom and head, from what the user gave: a module, hidden widths, or nothing."""

import copy
import math
import reprlib
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.parameter import UninitializedBuffer
from torch.utils._pytree import tree_map_only

from parties.crypto.randomness import Stream
from parties.data.read.inputs import Inputs
from parties.errors import InputError
from parties.workers import machine_memory
from vfl.networks.modules.feeding import Features, read, through
from vfl.networks.modules.generator import own_generator
from vfl.networks.modules.layers import draw, flatten, perceptron, trained

DEFAULT_HEAD = (64, 32)
MAX_WIDTH = 1 << 16
MAX_LAYERS = 1 << 10
MAX_WEIGHTS = 1 << 32

_LEAST_BYTES = 16  # of a weight in training: itself, its gradient and Adam's two moments

_Module = TypeVar("_Module", bound=nn.Module)


def build_module(given: Any, sample: Features, outputs: int, stream: Stream, what: str) -> nn.Sequential:
    """A flat Sequential in evaluation mode that maps rows like `sample` to one vector each.

    A given module is copied with its weights; only its lazy layers are drawn. Widths, or None for no hidden
    layer, give a perceptron that ends in `outputs`. `what` names the module in errors.
    """
    if isinstance(given, nn.Module):
        module = nn.Sequential(*flatten(_materialise(clone(given), sample, stream, what)))
    else:
        sample = read(sample)
        if not (isinstance(sample, Tensor) and sample.is_floating_point()):
            raise InputError(f"{what} takes floats, and its inputs are {_look(sample)}. Give it a module.")
        if sample.ndim < 2:
            raise InputError(f"{what} takes a vector a row, and gets single numbers. Pass data[:, None].")
        widths = layer_widths(given, what, math.prod(sample.shape[1:]), outputs)
        module = nn.Sequential(*([nn.Flatten()] if sample.ndim > 2 else []), *perceptron(widths, stream))
    return module.eval()


def clone(module: _Module) -> _Module:
    """A deep copy, also of what torch's own fails on: weight norm's weight, and a lazy layer's buffers."""
    copies: dict[int, Any] = {}
    for layer in module.modules():
        for value in (*vars(layer).values(), *layer.buffers(recurse=False)):
            if isinstance(value, UninitializedBuffer):
                copies[id(value)] = UninitializedBuffer(device=value.data.device, dtype=value.data.dtype)  # type: ignore[call-arg]
            elif isinstance(value, Tensor) and not value.is_leaf:
                copies[id(value)] = value.detach().clone()
    return copy.deepcopy(module, copies)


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


def _look(batch: object) -> str:
    """The types and shapes in a batch, and none of its values."""
    if isinstance(batch, Tensor):
        return f"{str(batch.dtype).removeprefix('torch.')} rows of shape {tuple(batch.shape[1:])}"
    texts = tree_map_only(str, lambda _: "text", batch)
    return f"a {type(batch).__name__}: {tree_map_only(Tensor, _look, texts)}"


def _materialise(module: nn.Module, sample: Features, stream: Stream, what: str) -> nn.Module:
    lazy = [m for m in module.modules() if isinstance(m, LazyModuleMixin) and m.has_uninitialized_params()]
    with torch.no_grad(), own_generator(0):
        batch = read(sample)
        try:
            result = through(module.eval(), batch)
        except (RuntimeError, TypeError, ValueError, LookupError, AttributeError) as error:
            remedy = (
                "With preprocess=False, a module gets each batch as its one argument."
                if isinstance(sample, Inputs)
                else "Categories and missing values widen a table; nn.LazyLinear as the first layer takes "
                "any width. To pass tokens as they are, set preprocess=False."
            )
            raise InputError(f"{what} cannot take {_look(batch)}: {error}. {remedy}") from error
    if (
        not isinstance(result, Tensor)
        or result.ndim != 2
        or len(result) != len(sample)
        or result.is_complex()
    ):
        raise InputError(f"{what} must return one vector for each row. End it with nn.Flatten().")
    for layer in lazy:
        if any(parameter.ndim > 1 for parameter in trained(layer)):
            draw(layer, stream)
    return module
