"""Populations of simulated clients, and the usual ways to deal one data set among them."""

from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from parties.errors import InputError

Indices = NDArray[np.int64]


class Population(Protocol):
    """Each client's features and labels, asked for only when it trains. A list of pairs will do."""

    def __len__(self) -> int: ...

    def __getitem__(self, client: int, /) -> tuple[Any, Any]: ...


@dataclass(frozen=True, eq=False, repr=False)
class Partition:
    """One data set among clients, not copied. Client k has `order[bounds[k]:bounds[k + 1]]`, never empty."""

    x: NDArray[Any]
    y: NDArray[Any]
    order: Indices
    bounds: Indices

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, client: int) -> tuple[NDArray[Any], NDArray[Any]]:
        client = range(len(self))[client]
        rows = self.order[self.bounds[client] : self.bounds[client + 1]]
        return self.x[rows], self.y[rows]

    def __repr__(self) -> str:
        return f"<Partition of {len(self.order):,} rows among {len(self):,} clients>"

    @classmethod
    def iid(cls, x: ArrayLike, y: ArrayLike, clients: int, *, random_state: int = 0) -> Self:
        """Equal shares of shuffled rows."""
        x, y = _checked(x, y, clients)
        return cls(x, y, np.random.default_rng(random_state).permutation(len(y)), _even(len(y), clients))

    @classmethod
    def shards(
        cls, x: ArrayLike, y: ArrayLike, clients: int, *, each: int = 2, random_state: int = 0
    ) -> Self:
        """Rows are sorted by label and cut into equal shards. A client gets `each` of them."""
        if not isinstance(each, int | np.integer) or each < 1:
            raise InputError(f"each is {each!r}. Give a whole number of shards, 1 or more.")
        x, y = _checked(x, y, clients, each)
        shards = np.split(np.argsort(y, kind="stable"), _even(len(y), clients * each)[1:-1])
        dealt = [shards[shard] for shard in np.random.default_rng(random_state).permutation(len(shards))]
        return cls(x, y, np.concatenate(dealt), _bounds([len(shard) for shard in dealt])[::each])

    @classmethod
    def dirichlet(
        cls, x: ArrayLike, y: ArrayLike, clients: int, *, alpha: float = 0.5, random_state: int = 0
    ) -> Self:
        """Each class is dealt in shares drawn from Dirichlet(alpha). A small alpha makes clients differ."""
        x, y = _checked(x, y, clients)
        if not 0 < alpha < np.inf or y.dtype.kind == "f":
            raise InputError("A Dirichlet partition needs an alpha above 0, and whole numbers as classes.")
        random = np.random.default_rng(random_state)
        first, rest = np.split(random.permutation(len(y)), [clients])
        owner = np.empty(len(y), np.int64)
        owner[first] = np.arange(clients)
        for label in np.unique(y):
            rows = rest[y[rest] == label]
            owner[rows] = random.choice(clients, len(rows), p=random.dirichlet(np.full(clients, alpha)))
        return cls(x, y, np.argsort(owner, kind="stable"), _bounds(np.bincount(owner)))

    @classmethod
    def unbalanced(
        cls, x: ArrayLike, y: ArrayLike, clients: int, *, sigma: float = 1.0, random_state: int = 0
    ) -> Self:
        """Shuffled rows in shares that are log-normal, with `sigma` the deviation of their logarithms."""
        x, y = _checked(x, y, clients)
        if not 0 <= sigma <= 20:
            raise InputError(f"sigma is {sigma!r}. Give a number from 0 to 20.")
        random = np.random.default_rng(random_state)
        shares = random.lognormal(0, sigma, clients)
        sizes = 1 + random.multinomial(len(y) - clients, shares / shares.sum())
        return cls(x, y, random.permutation(len(y)), _bounds(sizes))


def _checked(x: ArrayLike, y: ArrayLike, clients: int, each: int = 1) -> tuple[NDArray[Any], NDArray[Any]]:
    x, y = np.asarray(x), np.asarray(y)
    if y.ndim != 1 or x.shape[:1] != y.shape:
        raise InputError(f"x has shape {x.shape} and y has {y.shape}. Give one label for each row.")
    if not isinstance(clients, int | np.integer) or not 1 <= clients <= len(y) // each:
        raise InputError(
            f"{len(y):,} rows can go to 1 to {len(y) // each:,} clients, and not to {clients!r}."
        )
    return x, y


def _even(rows: int, parts: int) -> Indices:
    return np.arange(parts + 1) * rows // parts


def _bounds(sizes: ArrayLike) -> Indices:
    return np.append(0, np.cumsum(sizes))
