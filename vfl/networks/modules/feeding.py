"""Rows on their way through a user's module, which may have any type of number and lie on any device.

Outside a module, everything is float32 on the CPU.
"""

import io
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.data import default_collate

from parties.crypto.randomness import derive
from parties.data.read.inputs import Inputs
from parties.errors import DivergedError, InputError
from vfl.networks.modules.generator import own_generator

Features: TypeAlias = Any  # float32 rows, as an array or a tensor; or `Inputs`, under preprocess=False

_PIECE = 64  # rows that are read together outside a training step


def as_batch(x: Features) -> Features:
    """A copy as a tensor, or `Inputs` as they are."""
    return x if isinstance(x, Inputs) else torch.from_numpy(np.array(x))


def as_array(tensor: Tensor) -> NDArray[Any]:
    """A dense copy. NumPy has no bfloat16, and float32 holds each of its values."""
    tensor = tensor.detach().cpu().to_dense()
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy().copy()


def read(x: Features) -> Any:
    """What the module is called with. A Dataset's rows of one part, as in a TensorDataset, are that part."""
    if not isinstance(x, Inputs):
        return x
    if x.collate is not None:
        return x.collate([_row(x.data, row) for row in x.rows.tolist()])
    if isinstance(x.data, Mapping):
        return {key: _stacked(part, x.rows) for key, part in x.data.items()}
    return _stacked(x.data, x.rows)


def _row(data: Any, row: int) -> Any:
    return {key: part[row] for key, part in data.items()} if isinstance(data, Mapping) else data[row]


def _stacked(data: Any, rows: Any) -> Any:
    if hasattr(data, "tocsr"):
        return torch.from_numpy(data[rows].toarray())
    if isinstance(data, Tensor):
        return data[rows]
    if isinstance(data, np.ndarray) and data.dtype.kind in "biufc":
        return torch.as_tensor(data[rows].astype(data.dtype.newbyteorder("="), copy=False))
    items = [data[row] for row in rows.tolist()]
    try:
        batch = default_collate(items)
    except (RuntimeError, TypeError) as error:
        raise InputError(f"The rows cannot be stacked into a batch ({error}). Give collate_fn.") from error
    return batch[0] if type(items[0]) is tuple and len(items[0]) == 1 else batch


def through(module: nn.Module, x: Any) -> Any:
    """The module on `x`. Floats take the type of each layer's weights, and tensors go to its device."""
    if type(module) is nn.Sequential:
        for layer in module:
            x = through(layer, x)
        return x
    if (weight := next((p for p in module.parameters() if p.is_floating_point()), None)) is not None:
        device, dtype = weight.device, weight.dtype

        def suited(part: Tensor) -> Tensor:
            return part.to(device, dtype if part.is_floating_point() else None)

        x = suited(x) if isinstance(x, Tensor) else tree_map_only(Tensor, suited, x)
    return module(x)


def run(module: nn.Module, x: Features) -> Tensor:
    """The module's outputs. They are zero for `Inputs` that the party lacks."""
    if not isinstance(x, Inputs):
        outputs: Tensor = through(module, x).to("cpu", torch.float32)
        return outputs
    held = x[x.held] if x.held.any() else x.sample
    size = len(held) if torch.is_grad_enabled() else _PIECE
    pieces = [held[start : start + size] for start in range(0, len(held), size)]
    with _running_statistics(module) if x.held.sum() < min(2, len(x)) else nullcontext():
        outputs = torch.cat([_run_piece(module, piece) for piece in pieces])
    if x.held.all():
        return outputs
    places = torch.from_numpy(np.flatnonzero(x.held))
    return outputs.new_zeros(len(x), *outputs.shape[1:]).index_copy(0, places, outputs[: len(places)])


def _run_piece(module: nn.Module, x: Inputs) -> Tensor:
    """No preprocessing has looked at these rows, so any of them may be unfit."""
    batch = read(x)
    try:
        outputs = run(module, batch)
    except (RuntimeError, IndexError) as error:
        raise InputError(
            f"The module failed on a batch of data: {error}. With preprocess=False, every row must have a "
            "shape and values that the module takes."
        ) from error
    if len(outputs) != len(x):
        raise InputError(f"{len(x)} rows gave {len(outputs)} outputs. collate_fn must keep every row.")
    if not (is_finite := outputs.isfinite()).all():
        row = x.rows[int((~is_finite).nonzero()[0, 0])]
        if any(
            isinstance(part, Tensor) and not part.to_dense().isfinite().all() for part in tree_leaves(batch)
        ):
            raise InputError(
                f"data[{row}], or a row of its batch, holds NaN or an infinity, and preprocess=False fills "
                "nothing in. Replace such values, or let the module do so."
            )
        raise DivergedError(
            f"Training diverged, or the module cannot take data[{row}]: its output for that row is not "
            "finite. Lower learning_rate, or check the row."
        )
    return outputs


@contextmanager
def _running_statistics(module: nn.Module) -> Iterator[None]:
    """Batch norm takes no statistics from a batch in which its party holds one row, or none."""
    norms = [m for m in module.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm) and m.training]
    for norm in norms:
        norm.eval()
    try:
        yield
    finally:
        for norm in norms:
            norm.train()


def digest(x: Inputs, rows: int = 256) -> bytes:
    """Of the first rows' values, which no partner knows."""
    found, x = b"", x[x.held][:rows]
    for start in range(0, len(x), _PIECE):
        with own_generator(0):
            parts = tree_leaves(read(x[start : start + _PIECE]))
        found = derive("inputs", found, *map(_bytes_of, parts))
    return found


def _bytes_of(part: object) -> bytes:
    if isinstance(part, Tensor):
        part = part.cpu().to_dense().contiguous().reshape(-1).view(torch.uint8).numpy()
    return part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode()


class Encodings:
    """A frozen encoder's outputs, each worked out once and kept in a nameless file."""

    def __init__(self, encoder: nn.Sequential, folder: Path | None) -> None:
        self.encoder, self._folder = encoder, folder
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115  (it lives as long as the model)
        self._offsets: dict[bytes, int] = {}

    def of(self, x: Features) -> Tensor:
        key = derive("rows", x.rows.tobytes() if isinstance(x, Inputs) else _bytes_of(x))
        if key in self._offsets:
            self._file.seek(self._offsets[key])
            return torch.from_numpy(np.lib.format.read_array(self._file))
        with torch.no_grad(), own_generator(0):  # a resumed run draws the same augmentations
            encoded = run(self.encoder, x)
        try:
            self._offsets[key] = self._file.seek(0, io.SEEK_END)
            np.lib.format.write_array(self._file, encoded.numpy())
        except OSError as error:
            place = self._folder or tempfile.gettempdir()
            raise InputError(f"The encoder's outputs do not fit in {place}: {error}. Free space.") from error
        return encoded

    def __del__(self) -> None:
        self._file.close()
