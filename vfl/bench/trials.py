"""What the benchmarks of methods share: images in strips, equal tuning, and results over seeds."""

import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from parties.errors import InputError, suggest
from vfl.estimators.progress import VflWarning

S = TypeVar("S")
R = TypeVar("R")

Say = Callable[[str], None]

LEAST_IMAGES = 1000
SPLITS = ("x_train", "y_train", "x_test", "y_test")  # the arrays of MNIST as .npz

# A benchmark discards its models, and chooses short runs and odd tables on purpose.
without_notices = partial(warnings.catch_warnings, action="ignore", category=VflWarning)


@dataclass(frozen=True, eq=False)
class Images:
    name: str
    x: NDArray[Any]
    y: NDArray[np.int64]

    def strips(self, count: int) -> list[NDArray[Any]]:
        """From left to right, one for each party."""
        return np.array_split(self.x, count, axis=2)


def read_images(path: Path | None, rows: int) -> Images:
    """The first `rows` training images of an .npz file, or scikit-learn's digits."""
    if path is None:
        from sklearn.datasets import load_digits

        x, y = load_digits(return_X_y=True)
        return Images("scikit-learn's digits", (x[:rows] * 15).astype(np.uint8).reshape(-1, 8, 8), y[:rows])
    content = f"with {LEAST_IMAGES:,} or more grey images in x_train, and their classes in y_train"
    with open_npz(path, content) as file:
        x, y = file["x_train"][:rows], file["y_train"][:rows]
        if x.ndim != 3 or x.shape[2] < 3 or y.shape != x.shape[:1] or len(x) < LEAST_IMAGES:
            raise ValueError
        return Images(path.name, x, y.astype(np.int64))


@contextmanager
def open_npz(path: Path, content: str = f"of {', '.join(SPLITS)}") -> Iterator[Mapping[str, NDArray[Any]]]:
    """The file's arrays. Where they are not what the block takes, the error asks for `content`."""
    try:
        with np.load(path.expanduser()) as file:
            yield file
    except (OSError, ValueError, KeyError, TypeError, IndexError, EOFError, zipfile.BadZipFile) as error:
        problem = f": {error.strerror}" if isinstance(error, OSError) and error.strerror else ""
        raise InputError(f"Cannot read {path}{problem}. Give an .npz file {content}.") from None


def check_parts(parts: Sequence[str], known: Sequence[str]) -> None:
    for part in parts or [""]:
        if part not in known:
            raise InputError(f'There is no part "{part}". {suggest(part, known)}')


def tuned(
    trial: Callable[[S, int], R], settings: Sequence[S], seeds: int, merit: Callable[[R], float]
) -> tuple[S, list[R]]:
    """The setting whose result has the highest merit on the first seed, and its result on every seed."""
    first = [trial(setting, 0) for setting in settings]
    best = int(np.argmax([merit(result) for result in first]))
    return settings[best], [first[best], *(trial(settings[best], seed) for seed in range(1, seeds))]


class Spread:
    """A measurement's mean and standard deviation over seeds, and its value on each."""

    def __init__(self, values: ArrayLike) -> None:
        array = np.asarray(values, np.float64)
        self.mean = float(array.mean())
        self.std = float(array.std(ddof=1)) if len(array) > 1 else 0.0
        self.seeds: list[float] = array.tolist()

    def __sub__(self, other: "Spread") -> "Spread":
        return Spread(np.subtract(self.seeds, other.seeds))

    def shown(self, form: str = ".2f", scale: float = 100) -> str:
        return f"{scale * self.mean:{form}} ± {scale * self.std:{form.lstrip('+')}}"
