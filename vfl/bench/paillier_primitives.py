"""Times one library's Paillier on one core, unpacked, and checks its results.

A script, so that a peer may live in its own interpreter: only the "vfl" entry imports vfl. Arguments: the
library's name and the key's bits. It prints one JSON object, or null if the library is not installed.
"""

import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from typing import Any, TypedDict

SHAPE = (64, 16, 16)  # of the matrix product: plain 64 by 16, times encrypted 16 by 16
SCALAR_BITS = 32
REPEATS = 5
ENOUGH_SECONDS = 1.5  # after this long an operation is not repeated


class Timings(TypedDict):
    version: str
    pinned: bool  # to one core
    seconds: dict[str, float]  # by operation


@dataclass(frozen=True)
class Library:
    """Each library's fastest whole-array calls. Encoding the inputs is not timed."""

    encode: Callable[[Any], Any]
    encrypt: Callable[[Any], Any]
    decrypt: Callable[[Any], Any]
    multiply: Callable[[Any, Any], Any]
    decode: Callable[[Any], Any]
    encrypt_public: Callable[[Any], Any] | None = None  # where `encrypt` needs the private key


def _vfl(bits: int) -> Library:
    from parties.crypto.paillier import PrivateKey

    key = PrivateKey.generate(bits)
    key.zeros(1)  # builds its tables, as HEU does when it makes a key
    return Library(
        lambda values: values,
        key.encrypt,
        key.decrypt,
        lambda matrix, ciphertexts: matrix @ ciphertexts,
        lambda residues: residues.signed(),
        key.public.encrypt,
    )


def _heu(bits: int) -> Library:
    arrays, phe = importlib.import_module("heu.numpy"), importlib.import_module("heu.phe")
    kit = arrays.setup(phe.SchemaType.ZPaillier, bits)
    return Library(
        kit.array,
        kit.encryptor().encrypt,
        kit.decryptor().decrypt,
        kit.evaluator().matmul,
        lambda plaintexts: plaintexts.to_numpy(),
    )


def _fate(bits: int) -> Library:
    private, public, coder = importlib.import_module("fate_utils").paillier.keygen(bits)
    return Library(
        lambda values: coder.encode_i64_vec(values.ravel()),
        lambda plaintexts: public.encrypt_encoded(plaintexts, True),
        private.decrypt_to_encoded,
        lambda matrix, ciphertexts: ciphertexts.rmatmul(public, matrix, SHAPE[1:], SHAPE[:2]),
        coder.decode_i64_vec,
    )


LIBRARIES = {"vfl": _vfl, "sf-heu": _heu, "fate-utils": _fate}


def measure(library: Library) -> dict[str, float]:
    """Seconds for one number, and for the whole matrix product: each the best of a few runs."""
    import numpy as np

    random, half = np.random.default_rng(0), 1 << (SCALAR_BITS - 1)
    matrix, values = random.integers(-half, half, SHAPE[:2]), random.integers(-(2**24), 2**24, SHAPE[1:])
    encoded_matrix, encoded = library.encode(matrix), library.encode(values)
    encrypt, ciphertexts = _best(library.encrypt, encoded)
    decrypt, opened = _best(library.decrypt, ciphertexts)
    multiply, product = _best(library.multiply, encoded_matrix, ciphertexts)
    public, others = (
        _best(library.encrypt_public, encoded) if library.encrypt_public else (encrypt, ciphertexts)
    )
    checks = (opened, values), (library.decrypt(others), values), (library.decrypt(product), matrix @ values)
    for plaintexts, expected in checks:
        if np.ravel(library.decode(plaintexts)).tolist() != expected.ravel().tolist():
            raise ArithmeticError("a decrypted result is wrong")
    return {
        "encrypt": encrypt / values.size,
        "decrypt": decrypt / values.size,
        "matrix_product": multiply,
        "encrypt_public": public / values.size,
    }


def _best(operation: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    seconds: list[float] = []
    while len(seconds) < REPEATS and sum(seconds) < ENOUGH_SECONDS:
        start = time.perf_counter()
        result = operation(*arguments)
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def main(name: str, bits: int) -> Timings | None:
    try:
        version = metadata.version(name)
    except metadata.PackageNotFoundError:
        return None
    pinned = hasattr(os, "sched_setaffinity")
    if pinned:  # before any library starts its threads
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    return {"version": version, "pinned": pinned, "seconds": measure(LIBRARIES[name](bits))}


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], int(sys.argv[2]))))
