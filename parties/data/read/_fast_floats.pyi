from typing import Any

def read(block: bytes, separator: bytes, modes: bytes, rows: int, numbers: Any, rest: Any, /) -> int:
    """Fills `numbers` (float64, a run of `rows` for each plain column) and `rest` (the other cells, as CSV).

    A column's mode is "t" for text, "w" for whole numbers, or its decimal mark. Gives the bytes in `rest`;
    -1 if the lines are irregular; or -2 - c if column c holds something else than plain numbers.
    """
