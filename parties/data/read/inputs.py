"""A party's inputs under preprocess=False: whatever its module takes, read a few rows at a time."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from parties.errors import InputError

ONLY_FOR_MODULES = (
    "This needs prepared features, and with preprocess=False the inputs go only to the party's own module "
    "in SplitVFL or AggVFL. Remove preprocess=False."
)


@dataclass(frozen=True, eq=False)
class Inputs:
    """Some rows of an array, a dict of arrays or a Dataset. Choosing rows reads none."""

    data: Any
    collate: Callable[[list[Any]], Any] | None
    size: int  # of the whole; a row of this number stands for one that the party lacks
    rows: NDArray[np.int64]

    @classmethod
    def of(cls, data: Any, collate: Callable[[list[Any]], Any] | None, what: str) -> Self:
        if not (collate is None or callable(collate)):
            raise InputError(f"{what}: collate_fn must be a function from a list of rows to a batch.")
        if isinstance(data, Mapping):
            data = {key: _indexable(part, collate, f"{what}, under {key!r}") for key, part in data.items()}
            sizes = {key: _size(part) for key, part in data.items()}
            if len(set(sizes.values())) != 1:
                raise InputError(f"{what}: the arrays have {sizes} rows. Give each the same number.")
            (size,) = set(sizes.values())
        else:
            size = _size(data := _indexable(data, collate, what))
        return cls(data, collate, size, np.arange(size))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Self:
        if isinstance(rows, int | tuple):
            raise InputError(ONLY_FOR_MODULES)
        return replace(self, rows=self.rows[rows])

    def __array__(self, *arguments: object, **keywords: object) -> NoReturn:
        raise InputError(ONLY_FOR_MODULES)

    @property
    def held(self) -> NDArray[np.bool_]:
        return self.rows < self.size

    @property
    def sample(self) -> Self:
        """Two rows, to size a module by."""
        return replace(self, rows=np.arange(2) % self.size)


def _size(data: Any) -> int:
    return int(data.shape[0]) if hasattr(data, "tocsr") else len(data)


def _indexable(data: Any, collate: object, what: str) -> Any:
    if isinstance(data, str | os.PathLike) or hasattr(data, "columns"):
        raise InputError(
            f"{what}: preprocess=False takes an array, a dict of arrays or a Dataset, and this is a "
            "table. Pass frame[columns].to_numpy(), with ids= beside it."
        )
    if collate is None and np.ma.is_masked(data):
        raise InputError(
            f"{what}: a tensor has no mask, so masked values would be used. Pass data.filled(0)."
        )
    if hasattr(data, "tocsr"):
        return data.tocsr()
    if hasattr(data, "iloc"):  # whose [] goes by label
        data = data.tolist()
    if not (hasattr(data, "__len__") and hasattr(data, "__getitem__")) or getattr(data, "ndim", 1) == 0:
        raise InputError(
            f"{what}: a {type(data).__name__} has no rows to look up by number. Give an array, a dict of "
            "arrays, or a Dataset with __len__ and __getitem__."
        )
    if hasattr(data, "requires_grad"):
        return data.detach()
    if (
        collate is None
        and isinstance(data, list | tuple)
        and data
        and isinstance(data[0], list | int | float)
    ):
        try:  # torch would collate lists by their columns
            return np.asarray(data)
        except ValueError:
            raise InputError(f"{what}: the rows differ in length. Pad them, or give collate_fn.") from None
    return data
