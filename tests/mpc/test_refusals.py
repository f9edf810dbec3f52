"""What shares cannot run is refused, with a remedy, before any message that depends on the data."""

import pytest
import torch
from torch import nn

import vfl
from parties.errors import InputError
from parties.net import Channel
from tests.tables import frames, parties_of


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def hooked():
    layer = nn.Linear(3, 8)
    layer.register_forward_hook(lambda module, x, y: y + 1)
    return layer


def bias_only():
    layer = nn.Linear(3, 8)
    layer.weight.requires_grad_(False)
    return nn.Sequential(layer)


TIED = nn.Linear(3, 3)
BY_ROW = nn.Sequential(nn.Unflatten(1, (3, 1)), nn.Linear(1, 2), nn.Flatten())


@pytest.fixture(autouse=True)
def nothing_is_shared(monkeypatch):
    sent, send = set(), Channel.send
    monkeypatch.setattr(Channel, "send", lambda self, m, value: (sent.add(m.name), send(self, m, value)))
    yield
    assert not [
        name for name in sent if name.startswith(("masked_words", "masked_inputs", "encrypted", "opened"))
    ]


@pytest.mark.parametrize(
    ("telco", "words"),
    [
        ({"bottom": nn.Sequential(nn.Linear(3, 8), nn.Dropout())}, "Dropout layer.*level P1"),
        ({"bottom": Doubled(3, 8)}, "Doubled layer.*level P1"),
        ({"bottom": hooked()}, "hook"),
        ({"bottom": nn.Sequential(TIED, nn.ReLU(), TIED)}, "one weight in two layers"),
        ({"bottom": bias_only()}, "bias of a frozen matrix"),
        ({"bottom": BY_ROW}, "one vector for each row"),
        ({"optimizer": torch.optim.Adam}, "SGD with momentum.*hide_embeddings"),
        ({"defenses": [{"kind": "discretize"}]}, "level P1"),
    ],
)
def test_a_partys_own_choices(telco, words):
    with pytest.raises(InputError, match=words):
        vfl.SplitVFL(level="P3").fit([*parties_of(frames(60), telco=telco), vfl.Dealer()])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"head": nn.Sequential(nn.LazyLinear(4), nn.GELU(), nn.LazyLinear(1))}, "The head.*GELU.*level P2"),
        ({"head": [4096, 4096]}, "8,388,608 weights"),
        ({"learning_rate": 1e30}, "learning_rate can be 1024 at most"),
        ({"class_weight": {"no": 1, "yes": 1e6}}, "class weight can be 1024 at most"),
    ],
)
def test_the_estimators_choices(options, words):
    with pytest.raises(InputError, match=words):
        vfl.SplitVFL(level="P4", **options).fit([*parties_of(frames(60)), vfl.Dealer()])


@pytest.mark.parametrize(
    "model",
    [vfl.SplitVFL(level="P3"), vfl.SplitVFL(level=vfl.P2(hide_embeddings=True)), vfl.AggVFL(level="P4")],
)
def test_three_parties_need_a_dealer(model):
    with pytest.raises(InputError, match=r"only between two parties.*vfl\.Dealer\(\)"):
        model.fit(parties_of(frames(60, 3)))


def test_the_batch_rule_binds_the_active_party_with_hidden_embeddings():
    with pytest.raises(InputError, match='too small: each gives "bank"'):
        vfl.SplitVFL(level=vfl.P2(hide_embeddings=True)).fit([*parties_of(frames(200)), vfl.Dealer()])


def test_p3_opens_no_weights_that_would_give_the_labels_away():
    with pytest.raises(InputError, match=r"too few for P3.*level P4"):
        vfl.AggVFL(level="P3").fit([*parties_of(frames(60, columns=30)), vfl.Dealer()])
