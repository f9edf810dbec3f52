"""Keys and ciphertexts against python-paillier, on every back end that this CPU has."""

import gmpy2
import numpy as np
import phe
import pytest

from parties.crypto.paillier import Ciphertexts, PrivateKey, PublicKey, check_key_bits, primes
from parties.errors import InputError


@pytest.fixture(scope="session", params=[2048, 3072, 4096])
def phe_key(request):
    return PrivateKey.generate(request.param).to_phe()


def edges(n):
    return [0, 1, n // 2, n // 2 + 1, 2 ** (n.bit_length() - 1) - 1, n - 1]


@pytest.mark.slow
def test_agrees_with_phe_on_edge_values(each_backend, phe_key):
    key, public = PrivateKey.from_phe(phe_key), phe_key.public_key
    n, plain = public.n, [*edges(public.n), phe_key.p]
    assert key.public.backend == each_backend
    assert [phe_key.raw_decrypt(c) for c in key.encrypt(plain).integers()] == plain
    assert phe_key.raw_decrypt(PublicKey.from_phe(public).encrypt(n - 1).integers().item()) == n - 1

    theirs = [public.raw_encrypt(m, r) for m, r in zip(plain, [1, 1, n - 1, 1, 1, n - 2, 1], strict=True)]
    ciphertexts = Ciphertexts.from_integers(key.public, [*theirs, n * n - 1])
    assert key.decrypt(ciphertexts).values.tolist() == [*plain, 0]

    a, b = (phe.EncryptedNumber(public, theirs[index]) for index in (2, 5))
    ours = np.array([[2**40 + 1, -7]]) @ ciphertexts[[2, 5]]
    assert ours.integers().tolist() == [(a * (2**40 + 1) + b * -7).ciphertext(be_secure=False)]


def test_a_key_made_by_phe_works_without_a_table(each_backend):
    _, theirs = phe.generate_paillier_keypair(n_length=512)
    key = PrivateKey.from_phe(theirs)
    ciphertexts = key.encrypt(edges(key.public.n) * 2).integers()
    assert [theirs.raw_decrypt(c) for c in ciphertexts] == edges(key.public.n) * 2
    assert len(set(ciphertexts)) == 12
    assert primes.generator(2 * 65537 * 65543 * 7 + 1) is None


def test_the_owners_randomness_is_uniform_over_every_nth_residue(each_backend):
    key, n = PrivateKey(11, 13), 143
    values, counts = np.unique(key.zeros(24_000).integers().astype(int), return_counts=True)
    assert set(values) == {pow(r, n, n * n) for r in range(n) if gmpy2.gcd(r, n) == 1}
    assert np.abs(counts - 200).max() < 100  # seven standard deviations


@pytest.mark.parametrize("bits", [128, 130, 512])
def test_generated_keys_have_their_size_and_a_checked_generator(bits):
    key = PrivateKey.generate(bits)
    assert key.public.bits == bits
    for p in (key.p, key.q):
        assert gmpy2.is_prime(p)
        assert gmpy2.legendre(primes.generator(p), p) == -1
        assert str(p) not in repr(key)


def test_generators_of_small_primes():
    assert [primes.generator(p) for p in (7, 23, 41, 71, 191, 409)] == [3, 5, 6, 7, 19, 21]


@pytest.mark.parametrize("bits", [1024, 2047, 2100, 8192, "2048", 2048.0])
def test_other_key_sizes_are_refused(bits):
    with pytest.raises(InputError, match="Use 2048, 3072 or 4096"):
        check_key_bits(bits)
