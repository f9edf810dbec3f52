from typing import Any

from numpy.typing import NDArray

def convolve(wide: NDArray[Any], small: NDArray[Any], limbs: int, out: NDArray[Any], /) -> None: ...
def add_product(
    small: NDArray[Any],
    wide: NDArray[Any],
    out: NDArray[Any],
    rows: int,
    inner: int,
    columns: int,
    across: bool,
    /,
) -> None: ...
def use_vectors(most: int, /) -> int: ...
