"""Numbers for inputs that reach a module as they are, so that a floor and a truth exist for them too."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils._pytree import tree_leaves

from parties.data.read.inputs import Inputs
from vfl.networks.modules.feeding import read
from vfl.networks.modules.generator import own_generator

MAX_VALUES, BUCKETS = 1024, 64  # of each part of a row
_PIECE = 64


def as_numbers(x: Inputs) -> NDArray[np.float32]:
    """A row for each, with no column if their sizes differ or they hold no tensor. Lacking rows are NaN."""
    held, pieces = x[x.held], []
    for start in range(0, len(held), _PIECE):
        with own_generator(0):
            leaves, rows = tree_leaves(read(piece := held[start : start + _PIECE])), len(piece)
        parts = [_numbers(part) for part in leaves if isinstance(part, Tensor) and part.shape[:1] == (rows,)]
        pieces.append(torch.cat([torch.empty(rows, 0), *parts], dim=1).numpy())
    widths = {piece.shape[1] for piece in pieces}
    numbers = np.full((len(x), widths.pop() if len(widths) == 1 else 0), np.nan, np.float32)
    if numbers.size:
        numbers[x.held] = np.concatenate(pieces)
    return numbers


def _numbers(part: Tensor) -> Tensor:
    """Values are thinned evenly. A token's number means nothing, so tokens are counted."""
    flat = part.detach().cpu().to_dense().reshape(len(part), -1)
    if flat.is_floating_point() or flat.dtype in (torch.uint8, torch.bool):
        return flat[:, :: -(-flat.shape[1] // MAX_VALUES) or 1].float()
    return torch.zeros(len(flat), BUCKETS).scatter_add_(
        1, flat.long() % BUCKETS, torch.ones(flat.shape).float()
    )


def describe(name: str, columns: int) -> str:
    if not columns:
        return (
            f'The inputs of "{name}" are not tensors of one size, so no attack on its features was tried, '
            "and "
            "its floor on the labels is chance."
        )
    return (
        f'The inputs of "{name}" are not preprocessed. Floors and attacks on features use up to '
        f"{MAX_VALUES:,} values of each tensor, and counts of its tokens in {BUCKETS} buckets. No attack was "
        "tried on the tokens themselves or their order, and an augmented row is drawn once. So scores on "
        "features may be far too low."
    )
