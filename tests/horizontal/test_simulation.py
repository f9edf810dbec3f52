import copy
import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parameters_to_vector

import vfl
from parties.errors import DivergedError, InputError
from tests.horizontal.silos import blobs
from vfl.compression import Quantize
from vfl.horizontal import Byzantine, ClientPrivacy, Devices, FedAvgM, Partition

(X, Y), TEST = blobs()


def simulation(population=None, devices=None, **parameters):
    model = vfl.FedAvg(**{"level": "P1", "module": [8], "rounds": 5, **parameters})
    return model.simulation(population or Partition.iid(X, Y, 10), test=TEST, devices=devices)


def flat(module):
    return parameters_to_vector(module.parameters()).detach().clone()


def descend(module, optimizer, x, y, steps, penalty=lambda: 0):
    for _ in range(steps):
        optimizer.zero_grad()
        (functional.cross_entropy(module(torch.tensor(x)), torch.tensor(y)) + penalty()).backward()
        optimizer.step()


@pytest.mark.parametrize("level", ["P1", "P2"])
def test_fedsgd_with_every_client_is_full_batch_descent(level):
    run = simulation(
        Partition.unbalanced(X, Y, 7), level=level, batch_size="all", learning_rate=0.5, rounds=10
    )
    central = copy.deepcopy(run.module)
    descend(central, torch.optim.SGD(central.parameters(), lr=0.5), X, Y, 10)
    assert torch.allclose(flat(run.run().module), flat(central), atol=1e-6)


def test_any_torch_optimiser_steps_on_the_pseudo_gradient():
    def adam(parameters):
        return torch.optim.Adam(parameters, lr=0.05, eps=1e-3)

    run = simulation(batch_size="all", learning_rate=1.0, server_optimizer=adam)
    central = copy.deepcopy(run.module)
    descend(central, adam(central.parameters()), X, Y, 5)
    assert torch.allclose(flat(run.run().module), flat(central), atol=1e-5)


def test_server_momentum_on_fedsgd_is_central_momentum():
    run = simulation(batch_size="all", server_optimizer=FedAvgM())
    central = copy.deepcopy(run.module)
    descend(central, torch.optim.SGD(central.parameters(), lr=0.1, momentum=0.9), X, Y, 5)
    assert torch.allclose(flat(run.run().module), flat(central), atol=1e-6)


def rmsprop(parameters):
    return torch.optim.RMSprop(parameters, lr=0.01, eps=1e-3)


@pytest.mark.parametrize(
    ("parameters", "factory"),
    [
        ({}, lambda p: torch.optim.SGD(p, lr=0.1)),
        ({"client_optimizer": "momentum"}, lambda p: torch.optim.SGD(p, lr=0.1, momentum=0.9)),
        ({"client_optimizer": rmsprop}, rmsprop),
        ({"proximal": 2.0, "weight_decay": 0.3}, lambda p: torch.optim.SGD(p, lr=0.1)),
    ],
)
def test_fedavg_is_the_mean_by_rows_of_local_training(parameters, factory):
    population = Partition.dirichlet(X, Y, 4)
    run = simulation(population, batch_size="all", local_epochs=3, rounds=2, **parameters)
    local, weights = copy.deepcopy(run.module), flat(run.module)

    def penalty():
        distance = (parameters_to_vector(local.parameters()) - weights).square().sum()
        decay = sum(p.square().sum() for p in local.parameters() if p.ndim > 1)
        return (parameters.get("proximal", 0) * distance + parameters.get("weight_decay", 0) * decay) / 2

    for _ in range(2):
        total = 0
        for x, y in population:
            nn.utils.vector_to_parameters(weights.clone(), local.parameters())
            descend(local, factory(local.parameters()), x, y, 3, penalty)
            total += len(y) / len(Y) * flat(local)
        weights = total
    assert torch.allclose(flat(run.run().module), weights, atol=1e-5)


def test_each_epoch_visits_every_row_once_in_batches_of_at_most_b():
    seen = []

    class Spy(nn.Module):
        def forward(self, x):
            seen.extend([x[:, 0].tolist()] * self.training)
            return x

    population = [(np.arange(25.0)[:, None] / 25, np.arange(25) % 2)]
    model = vfl.FedAvg(
        level="P1", module=nn.Sequential(nn.Linear(1, 1), Spy()), rounds=1, local_epochs=2, batch_size=10
    )
    model.set_params(learning_rate=1e-30).simulation(population, classes=2).run()
    assert [len(batch) for batch in seen] == [9, 8, 8] * 2
    first, second = np.concatenate(seen[:3]).round(5), np.concatenate(seen[3:]).round(5)
    assert len(set(first)) == 25
    assert set(first) == set(second)
    assert list(first) != list(second)


def test_secure_aggregation_gives_the_plain_model_though_a_third_drop_out():
    population, devices = Partition.unbalanced(X, Y, 18), Devices(dropout=1 / 3)
    plain, masked = (
        simulation(population, devices, level=level, rounds=3, random_state=1).run() for level in ("P1", "P2")
    )
    counts = [row["clients"] for row in masked.history]
    assert counts == [row["clients"] for row in plain.history]
    assert max(counts) < 18
    assert torch.allclose(flat(masked.module), flat(plain.module), atol=1e-6)


@pytest.mark.parametrize("parameters", [{"level": "P2"}, {}, {"aggregation": "median"}])
def test_a_round_that_nobody_finishes_leaves_the_model_alone(parameters):
    run = simulation(devices=Devices(dropout=1), rounds=1, **parameters)
    before = flat(run.module)
    assert run.run().history[0]["clients"] == 0
    assert torch.equal(flat(run.module), before)


def test_stragglers_do_less_work():
    def distance(devices):
        run = simulation(devices=devices, rounds=1, local_epochs=5, learning_rate=0.01)
        before = flat(run.module)
        return (flat(run.run().module) - before).norm()

    assert 0 < distance(Devices(stragglers=1)) < 0.8 * distance(None)


def accuracy(**arguments):
    try:
        return simulation(rounds=12, learning_rate=1.0, module=[], **arguments).run().history[-1]["accuracy"]
    except DivergedError:
        return 0.0


@pytest.mark.parametrize("rule", ["mean", "median", "trimmed_mean", "krum"])
def test_robust_rules_withstand_a_fifth_of_flipped_updates_and_the_mean_does_not(rule):
    clean, attacked = (accuracy(aggregation=rule, devices=d) for d in (None, Devices(byzantine=Byzantine())))
    assert clean > 0.9
    assert (attacked > clean - 0.03) == (rule != "mean")


def test_enormous_updates_end_a_mean_clearly_and_leave_a_median_sound():
    arguments = {"devices": Devices(byzantine=Byzantine(scale=1e30)), "level": vfl.P1(compression=Quantize())}
    assert flat(simulation(aggregation="median", **arguments).run().module).abs().max() < 2
    with pytest.raises(DivergedError):
        simulation(server_optimizer="fedadam", **arguments).run()


@pytest.mark.parametrize("name", ["fedavgm", "fedadagrad", "fedadam", "fedyogi"])
def test_each_server_optimiser_learns_from_skewed_clients(name):
    run = simulation(Partition.shards(X, Y, 10), server_optimizer=name, client_fraction=0.5, rounds=40).run()
    assert run.history[-1]["accuracy"] > 0.9


def test_compression_saves_bytes_and_still_learns():
    plain, small = (
        simulation(level=vfl.P1(compression=c), module=[64]).run().history[-1] for c in (None, Quantize(4))
    )
    assert small["bytes"] < plain["bytes"] / 7
    assert small["accuracy"] > plain["accuracy"] - 0.02


@pytest.mark.parametrize("level", ["P1", "P2"])
def test_privacy_clips_each_update_and_noises_the_sum(level):
    pytest.importorskip("opacus")

    def move(privacy, **parameters):
        run = simulation(level=level, module=[400], rounds=1, privacy=privacy, **parameters)
        before = flat(run.module)
        return flat(run.run().module) - before

    assert 0.005 < move(ClientPrivacy(clip=0.01, noise=1e-4)).norm() <= 0.0101
    first, second = (move(ClientPrivacy(clip=0.5, noise=3.0), learning_rate=1e-9) for _ in range(2))
    assert first.std() == pytest.approx(3.0 * 0.5 / 10, rel=0.08)
    assert not torch.allclose(first, second)  # random_state has no say in the noise


@pytest.mark.slow
def test_epsilon_is_the_accountants_and_grows_by_the_round():
    accountants = pytest.importorskip("opacus.accountants")
    run = simulation(Partition.iid(X, Y, 100), client_fraction=0.05, privacy={"clip": 1, "noise": 1.1})
    reference = accountants.RDPAccountant()
    assert run.epsilon == 0
    for _ in run:
        reference.step(noise_multiplier=1.1, sample_rate=0.05)
        assert run.epsilon == pytest.approx(reference.get_epsilon(1e-5), rel=0.15)


def test_under_privacy_sampling_one_more_client_moves_the_sum_by_at_most_the_clip(monkeypatch):
    pytest.importorskip("opacus")
    monkeypatch.setattr(ClientPrivacy, "noised", lambda self, total: total)
    devices, privacy = Devices(availability=0.7, dropout=0.3, stragglers=0.5), ClientPrivacy(0.01, 1)

    def total(sample):
        monkeypatch.setattr("vfl.horizontal.simulation.secret_sample", lambda *_: sample)
        run = simulation(Partition.shards(X, Y, 40), devices, rounds=1, batch_size=4, privacy=privacy)
        return 40 * flat(run.run().module)

    totals = [total(range(first, 40)) for first in range(8)]
    moves = [float((more - fewer).norm()) for more, fewer in pairwise(totals)]
    assert max(moves) == pytest.approx(privacy.clip, rel=0.01)


def test_under_privacy_an_empty_round_is_noised_and_an_abandoned_sum_is_refused():
    pytest.importorskip("opacus")
    arguments = {"devices": Devices(dropout=1), "privacy": ClientPrivacy(1, 1), "rounds": 1}
    run = simulation(**arguments)
    before = flat(run.module)
    assert not torch.equal(flat(run.run().module), before)
    with pytest.raises(InputError, match="no ε would hold"):
        simulation(level="P2", **arguments).run()


class Generated:
    def __init__(self, size):
        self.size = size

    def __len__(self):
        return self.size

    def __getitem__(self, client):
        return blobs(20, seed=client)[0]


def test_memory_does_not_grow_with_the_population():
    def peak(size):
        tracemalloc.start()
        run = simulation(Generated(size), client_fraction=10 / size, devices=Devices(0.5, 0.1)).run()
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert run.history[-1]["clients"] > 5
        return used

    peak(100)  # what is made once
    assert peak(10**9) < 1.5 * peak(100)


def test_runs_repeat_and_leave_torchs_generator_and_the_given_module_alone():
    module = nn.Sequential(nn.Linear(6, 8), nn.Dropout(0.2), nn.ReLU(), nn.Linear(8, 3))
    before, state = flat(module), torch.get_rng_state()
    first, second, other = (flat(simulation(module=module, random_state=s).run().module) for s in (0, 0, 1))
    assert torch.equal(first, second)
    assert not torch.equal(first, other)
    assert torch.equal(flat(module), before)
    assert torch.equal(torch.get_rng_state(), state)


def test_running_statistics_are_averaged_and_frozen_layers_stay():
    module = nn.Sequential(
        nn.Linear(6, 6).requires_grad_(False), nn.BatchNorm1d(6, momentum=1.0), nn.Linear(6, 3)
    )
    trained = simulation(module=module, batch_size="all", server_optimizer="fedadam").run().module
    assert torch.equal(trained[0].weight, module[0].weight)
    assert torch.allclose(trained[1].running_mean, module[0](torch.tensor(X)).mean(dim=0), atol=1e-5)


def test_regression_and_images():
    model = vfl.FedAvg(level="P1", module=[], rounds=20)
    y = X[:, 0] - 2 * X[:, 1]
    assert model.simulation(Partition.iid(X, y, 5), test=(X, y)).run().history[-1]["rmse"] < 0.05
    images = np.clip(100 + 50 * X, 0, 255).astype(np.uint8).reshape(-1, 2, 3)
    run = (
        model.set_params(learning_rate=2.0, local_epochs=2).simulation(Partition.iid(images, Y == 0, 5)).run()
    )
    assert np.mean(run.scores(images).argmax(axis=1) == (Y == 0)) > 0.9


@pytest.mark.parametrize(
    ("population", "parameters", "words"),
    [
        ([(X, Y), (X[:, :3], Y)], {}, "Client 1 has features"),
        ([(X, Y), (X, Y[:5])], {}, "Client 1 has 600 rows"),
        ([(X, Y), (X[:0], Y[:0])], {}, "Client 1 has 0 rows"),
        ([(X, Y), (X * np.nan, Y)], {}, "no finite number"),
        ([(X, Y), (X, Y + 5)], {}, "outside 0 to 2"),
        ([(X, Y.astype(str))], {}, "Number the classes"),
        (None, {"module": nn.Linear(6, 4)}, r"LazyLinear\(3\)"),
        (None, {"learning_rate": 1e9}, "diverged"),
        (None, {"early_stopping": True}, "for silos"),
        (None, {"client_optimizer": "own"}, "stands for a factory"),
        (None, {"client_optimizer": lambda p: None}, "must return"),
        (None, {"level": "P2", "client_fraction": 0.1}, "hides nothing"),
        (Generated(1000), {"level": "P2"}, "500 at most"),
        (None, {"aggregation": "krum", "client_fraction": 0.4}, "needs 5"),
        (None, {"module": nn.BatchNorm1d(6), "privacy": ClientPrivacy(1, 1)}, "GroupNorm"),
    ],
)
def test_refusals(population, parameters, words):
    with pytest.raises(InputError, match=words):
        simulation(population, **parameters).run()
