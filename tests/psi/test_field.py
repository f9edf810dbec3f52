"""GF(2¹²⁸) against Python's integers, at every vector width and without the kernel."""

from functools import reduce
from operator import xor

import numpy as np
import pytest
from Crypto.Cipher import AES

from parties.crypto import field

EDGES = [0, 1, 0x87, 1 << 63, 1 << 64, 1 << 127, 2**64 - 1, 2**128 - 2**64, 2**128 - 1]


@pytest.fixture(params=[512, 256, 128, None])
def width(request, monkeypatch):
    kernel = field.kernel
    if request.param is None:
        monkeypatch.setattr(field, "kernel", None)
        monkeypatch.setattr(field, "_CHUNK", 30)
    elif kernel is None or kernel.limit_width(request.param) != request.param:
        pytest.skip("the C kernel is not built, or this CPU has no such vectors")
    yield
    if kernel:
        kernel.limit_width(512)


def times(a, b):
    product = reduce(xor, (a << bit for bit in range(128) if b >> bit & 1), 0)
    while product >> 128:
        product ^= (1 << 128 | 0x87) << product.bit_length() - 129
    return product


def numbers(blocks):
    return [low | high << 64 for low, high in blocks.reshape(-1, 2).tolist()]


def blocks(values):
    return np.array([divmod(value, 2**64)[::-1] for value in values], np.uint64).reshape(-1, 2)


def random(*shape):
    return np.random.default_rng(shape).integers(2**64, size=(*shape, 2), dtype=np.uint64)


@pytest.mark.parametrize("count", [0, 1, 3, 47])
def test_scaling(width, count):
    values = [*EDGES, *numbers(random(40))][:count]
    for factor in [*EDGES, *numbers(random(3))]:
        assert numbers(field.scale(blocks([factor])[0], blocks(values))) == [times(factor, x) for x in values]


def test_packing(width):
    rows = random(128, 7)
    rows[:, 0] = 2**64 - 1
    expected = [
        reduce(xor, (times(value, 1 << power) for power, value in enumerate(numbers(column))))
        for column in rows.swapaxes(0, 1)
    ]
    assert numbers(field.pack(rows)) == expected


@pytest.mark.parametrize(("length", "vectors", "count"), [(1, 1, 1), (1 << 16, 1, 39), (1 << 9, 2, 39)])
def test_the_code(width, length, vectors, count):
    key, first, secret, outputs = bytes(range(16)), 2**32 - 5, random(length, vectors), random(vectors, count)
    expected = [numbers(vector) for vector in outputs]
    for number in range(count):
        drawn = AES.new(key, AES.MODE_ECB).encrypt(
            blocks([first + number | j << 64 for j in range(12)]).tobytes()
        )
        for term in range(10):
            factor = int.from_bytes(drawn[16 * term : 16 * term + 16], "little")
            place = int.from_bytes(drawn[160 + 2 * term : 162 + 2 * term], "little") % length
            for vector, entry in zip(expected, numbers(secret[place]), strict=True):
                vector[number] ^= times(factor, entry)
    field.encode(key, first, secret, outputs)
    assert [numbers(vector) for vector in outputs] == expected


@pytest.mark.skipif(field.kernel is None, reason="the C kernel is not built")
def test_the_kernel_refuses_buffers_that_do_not_fit():
    for secret, outputs in [((3, 1), (1, 4)), ((1 << 17, 1), (1, 4)), ((4, 3), (3, 4)), ((0, 1), (1, 4))]:
        with pytest.raises(ValueError, match="do not fit"):
            field.encode(bytes(16), 0, random(*secret), random(*outputs))
    with pytest.raises(ValueError, match="do not fit"):
        field.pack(random(127, 4))
