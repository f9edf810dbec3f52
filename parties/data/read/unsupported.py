"""Formats that vfl does not read, so that a refusal can name them."""

import re
from collections.abc import Sequence

from parties.errors import InputError

_FIRST_BYTES = {
    rb"ARROW1|FEA1": "a Feather or Arrow file",
    rb"ORC[^ -~]": "an ORC file",
    rb"Obj\x01": "an Avro file",
    rb"SQLite format 3": "an SQLite database",
    rb"\x89HDF": "an HDF5 file",
    rb"\x93NUMPY|PK\x03\x04.{26}\w+\.npy": "a NumPy or SciPy file",
    rb"\x80[\x02-\x05]": "a pickle",
    rb"\x28\xb5\x2f\xfd": "packed with Zstandard",
    rb"%%MatrixMarket": "a Matrix Market file",
    rb"(?i)(?:\s*%[^\n]*\n)*\s*@relation": "an ARFF file",
    rb'(?:\xef\xbb\xbf)?\s*\[?\s*\{\s*"': "JSON",
}
_PAIR = re.compile(r"(?:qid|\d+):[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_TIME = re.compile(r"\d\d?:\d\d")


def _is_libsvm(line: str) -> bool:
    words = re.split(r"[,;|\s]+", line.partition("#")[0].strip())
    pairs = [word for word in words if _PAIR.fullmatch(word)]
    return len(pairs) >= len(words) - 3 and not all(map(_TIME.fullmatch, pairs))


def unsupported_format(source: str, head: bytes, lines: Sequence[str] = ()) -> InputError | None:
    """The refusal for a file that could not be read, if its first bytes or its first lines tell why."""
    lines = [line for line in lines if line.strip() and not line.startswith("#")]
    if sum(map(_is_libsvm, lines)) > len(lines) / 2:
        return InputError(
            f"{source} is in the libsvm format (index:value), which vfl does not read. Save it as CSV with a "
            "header and an ID column, or in Python pass the matrix of sklearn's load_svmlight_file with ids=."
        )
    for pattern, name in _FIRST_BYTES.items():
        if re.match(pattern, head, re.DOTALL):
            return InputError(f"{source} is {name}, which vfl does not read. Save it as CSV or Parquet.")
    return None
