import numpy as np
from numpy.typing import NDArray

def sort(words: NDArray[np.uint64], spare: NDArray[np.uint64], /) -> None: ...
