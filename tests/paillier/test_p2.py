"""P2 against centralised torch, and what its messages show."""

import dataclasses

import numpy as np
import pytest
import torch
from torch import nn

from parties.crypto.paillier import Ciphertexts, PrivateKey, Residues
from parties.crypto.paillier.words import from_words
from parties.errors import DivergedError, InputError, PeerError
from tests.paillier.harness import RATE, Setup, flat
from vfl.defenses.chain import DefenseChain
from vfl.levels import P2
from vfl.networks.modules.layers import perceptron, shapes_of
from vfl.networks.protocols import p2
from vfl.networks.protocols.p2 import backward, noise, tape
from vfl.networks.protocols.p2.layout import INPUT, ROW_GRADIENT, Layout, slope_format
from vfl.networks.role import ModuleDesign
from vfl.plan.disclosure import Disclosure

# A gradient is a mean of δ·x, with x rounded by up to 2⁻¹⁷ and |δ| < 1 here.
PRECISION = 2.0**-17


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def one_key(monkeypatch, full_key):
    """Spares each run the making of a key and its tables."""
    monkeypatch.setattr(PrivateKey, "generate", lambda bits: full_key)


def linear(outputs=8, **options):
    return nn.Sequential(nn.Linear(5, outputs, **options))


def frozen(module, *names):
    for name, parameter in module.named_parameters():
        parameter.requires_grad_(bool(names) and name not in names)
    return module


def shared_activation():
    tanh = nn.Tanh()
    return nn.Sequential(tanh, nn.Linear(5, 4), tanh, nn.Linear(4, 2), tanh)


CASES = {
    "linear": lambda: Setup({"a": linear()}, steps=4),
    "one output": lambda: Setup({"a": linear(1)}),
    "several ciphertexts a row": lambda: Setup({"a": linear(30)}),
    "no bias": lambda: Setup({"a": linear(bias=False)}),
    "only a bias": lambda: Setup({"a": frozen(linear(), "0.weight")}),
    "frozen encoder": lambda: Setup(
        {"a": nn.Sequential(frozen(nn.Linear(5, 7)), nn.Softmax(1), nn.Linear(7, 3))}
    ),
    "masked sum": lambda: Setup({"a": linear(3), "b": linear(3), "c": frozen(linear(3))}),
    "concatenated": lambda: Setup({"a": linear(2), "b": linear(3)}, combine="concat"),
    "deep beside linear": lambda: Setup({"a": linear(2), "b": nn.Sequential(*linear(2), nn.Sigmoid())}),
    "smooth activations": lambda: Setup(
        {"a": nn.Sequential(*linear(4), nn.GELU(), nn.Linear(4, 3), nn.SiLU(inplace=True), nn.Linear(3, 2))}
    ),
    "dropout": lambda: Setup({"a": nn.Sequential(*linear(6), nn.ReLU(True), nn.Dropout(), nn.Linear(6, 2))}),
    "frozen top": lambda: Setup({"a": nn.Sequential(*linear(4), nn.LeakyReLU(), frozen(nn.Linear(4, 2)))}),
    "shared activation": lambda: Setup({"a": shared_activation()}),
}


@pytest.mark.parametrize("case", CASES)
def test_follows_centralised_torch_step_by_step(one_key, monkeypatch, case):
    monkeypatch.setattr(backward, "_HELD", 40)  # so that wide δ comes in several chunks
    setup = CASES[case]()
    results, expected = setup.federated(), setup.centralised()
    for name, result in results.items():
        assert result.events == []
        torch.testing.assert_close(result.weights, expected[name], rtol=0, atol=RATE * PRECISION)
    assert (expected["a"][0] - flat(setup.model("a"))).abs().max() > 100 * PRECISION


def test_gradient_of_a_12_32_8_bottom_equals_autograds(one_key):
    bottom = nn.Sequential(nn.Linear(12, 32), nn.ReLU(), nn.Linear(32, 8))
    setup = Setup({"a": bottom}, features=12, rows=48, steps=1)
    ours, autograds = (
        (flat(bottom) - after[0]) / RATE
        for after in (setup.federated()["a"].weights, setup.centralised()["a"])
    )
    assert len(ours) == 680
    assert (ours - autograds).abs().max() < min(PRECISION, 1e-4 * autograds.abs().max())


@pytest.mark.parametrize("kind", tape.ELEMENTWISE)
def test_each_activations_jacobian_is_its_slopes_in_their_format(kind):
    layer, x = kind().eval(), torch.linspace(-8, 8, 20, requires_grad=True)
    with tape.recording([layer]) as calls:
        layer(x)
    form = slope_format(kind.__name__)
    slopes = form.encode(calls[0].slopes(), pytest.fail) / 2**form.fraction
    assert np.abs(np.diag(slopes) - torch.autograd.functional.jacobian(layer, x).numpy()).max() <= PRECISION


@pytest.mark.slow
def test_a_larger_key():
    setup = Setup({"a": linear()}, steps=1, key_bits=3072)
    result = setup.federated()["a"]
    assert result.role.key.bits == 3072
    torch.testing.assert_close(result.weights, setup.centralised()["a"], rtol=0, atol=RATE * PRECISION)


def test_the_messages(one_key):
    results = Setup({"a": linear()}).federated()
    step = [
        ("passive", "embedding", "float32", (24, 8)),
        ("active", "encrypted_delta", "uint64", (24, 1, 64)),
        ("passive", "masked_gradient", "uint64", (2, 64)),
        ("active", "opened_gradient", "uint64", (2, 32)),
    ]
    assert [
        ("passive" if record.sent else "active", record.name, record.array.dtype.name, record.array.shape)
        for record in results["a"].view.records
    ] == [("active", "public_key", "uint64", (32,)), *step, *step]
    assert results["a"].role.net.rounds == 2 * 2


def test_two_runs_give_the_same_weights_and_other_ciphertexts():
    setup = Setup({"a": linear(), "b": linear()})
    first, second = setup.federated(), setup.federated()
    for name in first:
        torch.testing.assert_close(first[name].weights, second[name].weights, rtol=0, atol=0)
        for one, other in zip(first[name].view.records, second[name].view.records, strict=True):
            assert (one.array == other.array).mean() < 0.2, one.name
    for one, other in zip(*(first[name].view.received("encrypted_delta") for name in "ab"), strict=True):
        assert np.array_equal(one, other)  # a δ that is the same is encrypted once


def test_no_message_to_a_passive_party_shows_a_label_or_a_delta(one_key, full_key):
    setup = Setup({"a": linear()}, rows=64, steps=1)
    setup.x = {name: torch.ones_like(x) for name, x in setup.x.items()}  # so δ takes one value a class
    view = setup.federated()["a"].view
    assert {r.name for r in view.records if not r.sent} == {
        "public_key",
        "encrypted_delta",
        "opened_gradient",
    }
    (words,) = view.received("encrypted_delta")
    plain = full_key.decrypt(Ciphertexts.from_words(full_key.public, words)).values[:, 0]
    assert [value == plain[0] for value in plain] == (setup.y == setup.y[0]).tolist()

    # Without fresh randomness a ciphertext is 1 mod n, or two of them are alike mod n.
    assert len({1, *(from_words(words).ravel() % full_key.public.n)}) == 1 + 64
    bits = np.unpackbits(words[:, 0, :-1].copy().view(np.uint8), axis=1)
    assert abs(bits[setup.y == 0].mean() - 0.5) < 0.01
    assert abs(bits[setup.y == 1].mean() - 0.5) < 0.01


def test_what_the_active_party_decrypts_is_masked_and_freshly_randomised(one_key, full_key):
    setup = Setup({"a": linear(bias=False)})
    setup.x["a"].zero_()  # the gradient's own ciphertexts are then exactly 1
    view, n = setup.federated()["bank"].view, full_key.public.n
    masked = Ciphertexts.from_words(full_key.public, np.concatenate(view.received("masked_gradient")))
    plain = full_key.decrypt(masked).signed()
    assert len(set(plain)) == len({*(masked.integers() % n)} - {1}) == 4
    assert min(abs(value) for value in plain) > n >> 40


def test_the_largest_values_and_noise_fill_no_slot():
    layout = Layout("a", shapes_of(linear(), torch.zeros(1, 5)), 255, 2047)
    (block,) = layout.blocks
    signs = np.where(np.random.default_rng(0).random(block.shape) < 0.5, -1, 1)
    sums = signs.astype(object) * (255 << ROW_GRADIENT.bits + INPUT.bits)
    loudest = noise._fixed(signs.ravel() * 1e300, block, 255)
    (gradient,) = layout.unpack(layout.pack([sums]) + layout.pack([loudest]))
    assert np.array_equal(np.sign(gradient), signs)
    assert np.abs(gradient).min() > 2.0 ** (ROW_GRADIENT.whole + INPUT.whole + 1)


def test_clipping_is_reported_once_to_its_owner_alone(one_key):
    setup = Setup({"a": linear()})
    setup.x["a"][:, 0] = 3e6
    with torch.no_grad():
        setup.bottoms["a"][0].weight[:, 0] = 0
    setup.guards["bank"] = DefenseChain()
    setup.guards["bank"].gradient = lambda delta, y: delta * 1e-6
    results = setup.federated()
    assert results["bank"].events == []
    (notice,) = results["a"].events
    assert "clipped an input of a trained layer to ±1,048,576" in notice.text


@pytest.mark.parametrize("deep", [False, True])
def test_noise_is_added_as_the_gradient_is_opened(one_key, deep):
    setup = Setup({"a": nn.Sequential(*linear(3), nn.Tanh(), nn.Linear(3, 2)) if deep else linear()}, steps=1)
    setup.guards["bank"] = DefenseChain()
    setup.guards["bank"].opening_noise = lambda shape, rows: np.full(shape, rows / 100)
    expected = setup.centralised()["a"][0] - RATE * 0.24
    torch.testing.assert_close(setup.federated()["a"].weights[0], expected, rtol=0, atol=RATE * PRECISION)


def test_noise_leaves_no_low_bit_of_a_sum_exact():
    block = Layout("a", shapes_of(perceptron([5, 8, 8, 2]), torch.zeros(1, 5)), 64, 2047).blocks[-1]
    assert len(set(noise._fixed(np.full(48, 0.5), block, 64).ravel() % 2**30)) > 40


def test_a_gradient_that_is_not_finite_is_divergence(one_key):
    setup = Setup({"a": linear()})
    setup.guards["bank"] = DefenseChain()
    setup.guards["bank"].gradient = lambda delta, y: delta * np.nan
    with pytest.raises(DivergedError):
        setup.federated()


def test_a_wrong_opening_breaks_the_protocol(one_key, monkeypatch):
    monkeypatch.setattr(
        PrivateKey, "decrypt", lambda key, c, workers: Residues.uniform(key.public.n, *c.shape)
    )
    with pytest.raises(PeerError, match="the opened gradient is out of range"):
        Setup({"a": linear()}).federated()


class Residual(nn.Linear):
    def forward(self, x):
        return x + super().forward(x)


@pytest.mark.parametrize(
    "layer", [nn.Conv1d(1, 1, 1), nn.BatchNorm1d(2), nn.Softmax(1), nn.PReLU(), Residual(2, 2)]
)
def test_other_layers_are_refused_by_name(layer):
    setup, layers = Setup({"a": linear()}), [nn.LazyLinear(2), layer]
    with pytest.raises(InputError, match=f'"a": it has a {type(layer).__name__} layer.*P0 and P1 train any'):
        p2.EncryptedGradients().check(setup.terms, setup.roster, ModuleDesign("a", layers, [], False, False))
    p2.EncryptedGradients().check(
        setup.terms, setup.roster, ModuleDesign("bank", layers, layers, False, False)
    )
    p2.EncryptedGradients().check(setup.terms, setup.roster, ModuleDesign("a", layers[:1], [], False, False))


def test_a_bottom_too_deep_for_the_key_is_refused():
    with pytest.raises(InputError, match='"a" is too deep for P2'):
        Setup({"a": perceptron([5] * 80)}).federated()


def test_a_short_key_is_refused():
    setup = Setup({"a": linear()})
    level = P2()
    object.__setattr__(level, "key_bits", 1024)
    setup.terms = dataclasses.replace(setup.terms, level=level)
    with pytest.raises(InputError, match="2048"):
        setup.federated()


def test_the_disclosure_names_the_key_and_the_remaining_risks():
    setup = Setup({"a": linear()}, key_bits=3072)
    disclosure = Disclosure.of("P2", p2.EncryptedGradients().disclose(setup.terms, setup.roster))
    for words in ("3072-bit Paillier", "stands out in its batch", "new equations", "without knowing any row"):
        assert words in disclosure
