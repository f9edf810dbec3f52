"""The kernels of transfers and lattices at every vector width, and their twins, against Python integers."""

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from scipy.stats import binom, chisquare

from parties.crypto import lattice
from parties.crypto.lattice import N
from parties.crypto.randomness import Stream
from parties.ot import expansion

KEY = bytes(range(16))
ONES, WIDE = 2**64 - 1, 2**128


@pytest.fixture(params=[None, False, True], ids=["twin", "narrow", "wide"])
def aes(request, monkeypatch):
    if request.param is None:
        yield monkeypatch.setattr(expansion, "kernel", None)
        return
    if not expansion.kernel or expansion.kernel.use_wide(request.param) != request.param:
        pytest.skip("this machine lacks the kernel, or these vectors")
    yield
    expansion.kernel.use_wide(True)


@pytest.fixture(params=[None, 0, 256, 512], ids=["twin", "plain", "avx2", "avx512"])
def vectors(request, monkeypatch):
    if request.param is None:
        yield monkeypatch.setattr(lattice, "kernel", None)
        return
    if not (kernel := lattice.kernel) or kernel.use_vectors(request.param) != request.param:
        pytest.skip("this machine lacks the kernel, or these vectors")
    yield
    kernel.use_vectors(512)


def blocks(*shape, seed=0):
    """Random numbers of 128 bits, of which the first is all ones and the last zero."""
    words = np.random.default_rng(seed).integers(0, 2**64, (*shape, 2), np.uint64)
    words.reshape(-1, 2)[-1:], words.reshape(-1, 2)[:1] = 0, ONES
    return words


def integers(words):
    return words[..., 0].astype(object) + (words[..., 1].astype(object) << 64)


def cipher(key):
    encryptor = Cipher(algorithms.AES(key), modes.ECB()).encryptor()
    return lambda x: int.from_bytes(encryptor.update(x.to_bytes(16, "little")), "little")


@pytest.mark.parametrize("depth", [1, 2, 5, 9, 11, 12])
def test_a_tree_is_a_half_tree(aes, depth):
    keys, tops = blocks(3), blocks(3, 2, seed=1)
    sums, leaves = expansion.grow(depth, keys, tops)
    for key, nodes, found, last in zip(
        keys, integers(tops), integers(sums), np.split(leaves, 3), strict=True
    ):
        encrypt, nodes, expected = cipher(key.tobytes()), list(nodes), [nodes[0]]
        for _ in range(depth - 1):
            mixed = [x >> 64 | (x >> 64 ^ x & ONES) << 64 for x in nodes]
            left = [encrypt(x) ^ x for x in mixed]
            nodes = left + [child ^ parent for child, parent in zip(left, nodes, strict=True)]
            expected.append(np.bitwise_xor.reduce(np.array(left, object)))
        assert found.tolist() == expected
        assert integers(last).tolist() == [x & ~1 for x in nodes]
    alone, none = expansion.grow(depth, keys, tops, with_leaves=False)
    assert np.array_equal(alone, sums)
    assert not len(none)


@pytest.mark.parametrize("depth", [1, 2, 5, 9, 11, 12])
def test_a_regrown_tree_differs_by_delta_at_its_hole_alone(aes, depth):
    holes = np.array([0, 1, 0x555, 0xAAA, 0x800, -1]) % 2**depth
    keys, left, delta = blocks(6), blocks(6, seed=1), blocks(3, seed=2)[1] | np.array([1, 0], np.uint64)
    sums, leaves = expansion.grow(depth, keys, np.stack([left, left ^ delta], axis=1))
    goes_left = (~holes[:, None] >> np.arange(depth) & 1).astype(np.uint64)
    regrown = expansion.regrow(depth, keys, sums ^ goes_left[..., None] * delta, holes)
    leaves[(np.arange(6) << depth) + holes] ^= delta
    assert np.array_equal(regrown, leaves)


@pytest.mark.parametrize(
    ("count", "length", "first"),
    [(0, 1, 0), (1, 1, 0), (127, 2, 5), (129, 1 << 16, 2**32 - 9), (300, 1 << 18, 2**40)],
)
def test_the_code_adds_ten_entries_of_the_secret(aes, count, length, first):
    secret, outputs, encrypt = blocks(length), blocks(count, seed=1), cipher(KEY)
    expected = integers(outputs)
    for index in range(count):
        draws = encrypt(2 * (first + index)) | encrypt(2 * (first + index) + 1) << 128
        places = [(draws >> 24 * j) % length for j in range(expansion.GATHERED)]
        expected[index] ^= np.bitwise_xor.reduce(integers(secret[places]))
    expansion.encode(KEY, first, secret, outputs)
    assert integers(outputs).tolist() == expected.tolist()


@pytest.mark.parametrize("size", [1, 2, 4, 8, 16, 17, 40])
@pytest.mark.parametrize(("count", "first"), [(0, 0), (1, 0), (17, 2**40), (259, 2**32 - 9)])
def test_pads_are_a_tweaked_hash(aes, count, first, size):
    inputs, offset, encrypt, expected = blocks(count), blocks(3, seed=1)[1], cipher(expansion._HASH), b""
    for index, x in enumerate(integers(inputs ^ offset)):
        parts = (encrypt(encrypt(x) ^ (first + index | part << 64)) ^ encrypt(x) for part in range(3))
        expected += b"".join(part.to_bytes(16, "little") for part in parts)[:size]
    found = expansion.pads(first, inputs, offset, size)
    assert found.shape == (count, size)
    assert found.tobytes() == expected


def negacyclic(wide, small):
    """The product mod X^N + 1 and 2¹²⁸, by one product of long integers for each sign."""

    def packed(numbers):
        return int.from_bytes(b"".join(int(x).to_bytes(26, "little") for x in numbers), "little")

    def times(sizes):
        octets = (packed(integers(wide)) * packed(sizes)).to_bytes(52 * N, "little")
        return integers(np.ndarray((2 * N, 2), np.uint64, octets, strides=(26, 8)))

    whole = times(np.maximum(small.astype(object), 0)) - times(np.maximum(-small.astype(object), 0))
    return (whole[:N] - whole[N:]) % WIDE


@pytest.fixture(scope="module", params=[2, 16, 32, 33, 64])
def convolution(request):
    """Factors and some of their products. Constant polynomials at their ends strain the floats most."""
    low = -(2 ** (request.param - 1))
    wide, small = blocks(2, N), np.random.default_rng(0).integers(low, -low, (9, N))
    wide[0], small[0], small[8] = ONES, low, -low - 1
    products = {(a, b): negacyclic(wide[a], small[b]) for a, b in [(0, 0), (1, 3), (0, 8)]}
    return request.param, wide, small, products


@pytest.mark.slow
def test_polynomials_multiply_exactly(vectors, convolution, monkeypatch):
    bits, wide, small, products = convolution
    found = lattice.convolve(wide, small, bits)
    for place, expected in products.items():
        assert integers(found[place]).tolist() == expected.tolist()
    assert np.array_equal(lattice.convolve(wide[1:], small, bits), found[1:])
    monkeypatch.setattr(lattice, "kernel", None)
    assert np.array_equal(lattice.convolve(wide, small, bits), found)


@pytest.mark.parametrize("bits", [2, 17, 64])
def test_a_power_of_x_turns_a_polynomial_and_negates_what_wraps(vectors, bits):
    wide, small, factor = blocks(1, N), np.zeros((1, N), np.int64), -(2 ** (bits - 1))
    small[0, 5], numbers = factor, integers(wide[0])
    expected = np.concatenate([-numbers[-5:], numbers[:-5]]) * factor % WIDE
    assert integers(lattice.convolve(wide, small, bits)[0, 0]).tolist() == expected.tolist()


@pytest.mark.parametrize("across", [False, True])
@pytest.mark.parametrize(
    ("rows", "inner", "columns"), [(1, 1, 1), (3, 33, 5), (2, 515, 3), (9, 7, 70), (2, 0, 3)]
)
def test_matrices_multiply_exactly(vectors, rows, inner, columns, across):
    small, wide = np.random.default_rng(1).integers(-(2**63), 2**63, (rows, inner)), blocks(inner, columns)
    small[0, :1], small[-1, -1:] = -(2**63), 2**63 - 1
    found = lattice.matmul(small, wide.swapaxes(0, 1) if across else wide, across=across)
    assert integers(found).tolist() == (small.astype(object) @ integers(wide) % WIDE).tolist()


def test_the_constant_term_of_a_product_with_the_adjoint_is_the_inner_product():
    wide, small = blocks(1, N), lattice.ternary(Stream(bytes(32)), 1)
    constant = integers(lattice.convolve(wide, lattice.adjoint(small)))[0, 0, 0]
    assert constant == integers(wide[0]) @ small[0].astype(object) % WIDE


def test_wide_sums_carry():
    x, y = blocks(50), blocks(50, seed=1)
    x[1], y[1] = (ONES, 0), (1, 0)
    assert integers(lattice.add(x, y)).tolist() == ((integers(x) + integers(y)) % WIDE).tolist()


@pytest.mark.parametrize("size", [1, 7, 9, 13])
def test_bytes_keep_the_top_of_a_number(size):
    wide, dropped = blocks(5), 128 - 8 * size
    found = lattice.from_bytes(lattice.to_bytes(wide, size), size)
    assert integers(found).tolist() == (integers(wide) >> dropped << dropped).tolist()


@pytest.mark.parametrize("size", [7, 8, 9, lattice.MOST_BYTES])
def test_secrets_errors_and_public_polynomials_have_their_distributions(size):
    stream, dropped = Stream(bytes(32)), 128 - 8 * size
    assert chisquare(np.bincount(lattice.ternary(stream, 4).ravel() + 1, minlength=3)).pvalue > 1e-6
    public = lattice.uniform(stream, 1, size)
    assert not (integers(public) % 2**dropped).any()
    for place in lattice.to_bytes(public, size).reshape(N, size).T:
        assert chisquare(np.bincount(place, minlength=256)).pvalue > 1e-6
    errors = (integers(lattice.errors(stream, (20_000,), size)) + WIDE // 2) % WIDE - WIDE // 2
    assert not (errors % 2**dropped).any()
    errors = (errors >> dropped).astype(float)
    assert errors.mean() == pytest.approx(0, abs=0.1)
    assert errors.std() == pytest.approx(lattice.DEVIATION, rel=0.03)
    assert binom(42, 0.5).std() == pytest.approx(lattice.DEVIATION, abs=0.01)


@pytest.mark.skipif(not expansion.kernel or not lattice.kernel, reason="built without the kernels")
@pytest.mark.parametrize(
    "call",
    [
        lambda: expansion.kernel.grow(13, blocks(1), blocks(2), blocks(13), blocks(0)),
        lambda: expansion.kernel.grow(3, blocks(1), blocks(2), blocks(3), blocks(7)),
        lambda: expansion.kernel.regrow(3, blocks(1), blocks(3), np.zeros(1, np.int64), blocks(7)),
        lambda: expansion.kernel.encode(KEY, 0, blocks(3), blocks(1)),
        lambda: expansion.kernel.encode(KEY[:8], 0, blocks(4), blocks(1)),
        lambda: expansion.kernel.pads(KEY, 0, blocks(3), blocks(1), np.empty(7, np.uint8)),
        lambda: lattice.kernel.convolve(blocks(N), np.zeros(N, np.int64), 5, blocks(N)),
        lambda: lattice.kernel.convolve(blocks(N), np.zeros(N, np.int64), 1, blocks(N - 1)),
        lambda: lattice.kernel.add_product(np.zeros(6, np.int64), blocks(3), blocks(1), 2, 3, 1, False),
    ],
)
def test_a_kernel_refuses_buffers_that_do_not_fit(call):
    with pytest.raises(ValueError, match="do not fit"):
        call()
