"""Modules, optimisers and schedulers as torch users write them."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler

import vfl
from vfl.bench import split
from vfl.plan.events import Epoch

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(400, 3))
BANK = pd.DataFrame({"id": range(400), "a": X[:, 0], "y": (X.sum(1) > 0).astype(int)})
LAB = pd.DataFrame({"id": range(400), "b": X[:, 1], "c": X[:, 2]})
TABLES = {"bank": BANK, "lab": LAB}
HIDDEN = vfl.P2(hide_embeddings=True)


def fit(level="P1", model=None, fitting=None, bank=None, **lab):
    parties = [
        vfl.ActiveParty("bank", BANK, label_column="y", **bank or {}),
        vfl.PassiveParty("lab", LAB, **lab),
    ]
    settings = {"epochs": 8, "batch_size": 64, "allow_small_batches": True, **(model or {})}
    return vfl.SplitVFL(level=level, **settings).fit(parties, **fitting or {})


def scores(model):
    return model.predict(TABLES)["p_1"].to_numpy()


def layers(inputs, outputs, wrap=lambda layer: layer, *between):
    torch.manual_seed(0)
    return nn.Sequential(wrap(nn.Linear(inputs, 8)), *between, nn.ReLU(), nn.Linear(8, outputs))


class Binned(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        torch.manual_seed(0)
        self.table = nn.EmbeddingBag(8 * inputs, outputs, mode="sum", sparse=True)
        self.linear = nn.Linear(inputs, outputs)
        nn.init.zeros_(self.table.weight)

    def forward(self, x):
        bins = (x.detach() + 4).clamp(0, 7).long() + 8 * torch.arange(x.shape[1])
        return self.table(bins) + self.linear(x)


MODULES = {
    "bfloat16": lambda *sizes: layers(*sizes).bfloat16(),
    "float16": lambda *sizes: layers(*sizes).half(),
    "float64": lambda *sizes: layers(*sizes).double(),
    "mixed": lambda *sizes: layers(*sizes, lambda layer: layer.double()),
    "sparse embedding": Binned,
    "lazy batch norm": lambda *sizes: layers(*sizes, lambda layer: layer, nn.LazyBatchNorm1d()),
    "weight norm": lambda *sizes: layers(*sizes, nn.utils.parametrizations.weight_norm),
    "older weight norm": lambda *sizes: layers(*sizes, nn.utils.weight_norm),
    "spectral norm": lambda *sizes: layers(*sizes, nn.utils.spectral_norm),
}


class Stop(Exception):
    pass


def stopped_and_resumed(folder, **keys):
    def stop(party, event):
        if party == "bank" and isinstance(event, Epoch) and event.row["epoch"] == 4:
            raise Stop

    with pytest.raises(Stop):
        fit(fitting={"out": folder, "callbacks": [stop]}, **keys)
    return fit(fitting={"out": folder, "resume": True}, **keys)


@pytest.mark.slow
@pytest.mark.parametrize("level", ["P0", "P1"])
@pytest.mark.parametrize("kind", MODULES)
def test_any_module_trains_resumes_and_loads(tmp_path, kind, level):
    bottom, head = MODULES[kind](2, 4), MODULES[kind](5, 1)
    keys = {"level": level, "bottom": bottom, "model": {"head": head, "learning_rate": 0.03}}
    model = fit(**keys)
    assert model.metrics_["auc"] > 0.95 > model.baseline_["auc"]
    np.testing.assert_array_equal(scores(stopped_and_resumed(tmp_path, **keys)), scores(model))
    loaded = vfl.load(tmp_path, modules={"lab": bottom, "head": head})
    np.testing.assert_array_equal(scores(loaded), scores(model))


@pytest.mark.slow
@pytest.mark.parametrize("level", ["P2", HIDDEN, "P3"], ids=["P2", "hidden", "P3"])
@pytest.mark.parametrize("kind", ["bfloat16", "float64"])
def test_other_types_train_above_p1_too(kind, level):
    model = fit(
        level, {"head": MODULES[kind](5, 1), "learning_rate": 0.1, "epochs": 3}, bottom=MODULES[kind](2, 4)
    )
    assert model.metrics_["auc"] > 0.9
    assert np.corrcoef(scores(model), BANK["y"])[0, 1] > 0.6


@pytest.mark.slow
@pytest.mark.parametrize("level", ["P0", "P1", "P2", "P4"])
def test_the_default_type_changes_nothing(level):
    expected = scores(fit(level, {"epochs": 2}))
    torch.set_default_dtype(torch.float64)
    try:
        found = scores(fit(level, {"epochs": 2}))
    finally:
        torch.set_default_dtype(torch.float32)
    assert np.abs(found - expected).mean() <= (0.03 if level == "P4" else 1e-6)


def test_sparse_gradients_stay_sparse_for_an_optimizer_that_needs_that():
    bottom = Binned(2, 4)
    bottom.linear.requires_grad_(False)
    keys = {"bottom": bottom, "optimizer": lambda p: torch.optim.SparseAdam(p, lr=0.05)}
    sizes = [
        np.abs(fit(model={"weight_decay": decay}, **keys).part("lab").tensors["bottom.0.table.weight"]).sum()
        for decay in (0, 0.5)
    ]
    assert sizes[0] > 3 * sizes[1] > 0


def test_an_own_optimizer_gets_no_weight_decay_unasked():
    def weights(**model):
        own = {"optimizer": lambda p: torch.optim.SGD(p, lr=0.1)}
        return fit(model=model, bank=own, **own).part("lab").tensors["bottom.0.weight"]

    np.testing.assert_array_equal(weights(), weights(weight_decay=0))
    assert np.abs(weights(weight_decay=0.1)).sum() < np.abs(weights()).sum()


SCHEDULERS = {
    "step": lambda o: lr_scheduler.MultiStepLR(o, [2, 5], 0.5),
    "lambda": lambda o: lr_scheduler.LambdaLR(o, lambda epoch: 1 / (1 + epoch)),
    "one cycle": lambda o: lr_scheduler.OneCycleLR(o, 0.1, total_steps=40),
    "plateau": lambda o: lr_scheduler.ReduceLROnPlateau(o, patience=0, threshold=0.3),
}


@pytest.mark.parametrize("kind", SCHEDULERS)
def test_a_scheduler_gives_the_rates_of_plain_torch_and_resumes(tmp_path, kind):
    rates = []

    def optimizer(parameters, rates=rates):
        made = torch.optim.SGD(parameters, lr=0.1, momentum=0.5)
        made.register_step_pre_hook(lambda o, *_: rates.append(o.param_groups[0]["lr"]))
        return made

    keys = {"bank": {"optimizer": optimizer, "lr_scheduler": SCHEDULERS[kind]}, "model": {"baseline": False}}
    model, expected = fit(**keys), []
    plain = optimizer([nn.Parameter(torch.zeros(1))], expected)
    scheduler = SCHEDULERS[kind](plain)
    for loss in model.history_["validation_loss"]:
        for _ in range(5):
            plain.step()
            if kind == "one cycle":
                scheduler.step()
        if kind != "one cycle":
            scheduler.step(*[loss] * (kind == "plateau"))
    assert rates == expected
    assert len(set(rates)) > 2
    np.testing.assert_array_equal(scores(stopped_and_resumed(tmp_path, **keys)), scores(model))


@pytest.mark.slow
def test_a_scheduler_works_alike_on_processes():
    keys = {"lr_scheduler": SCHEDULERS["lambda"]}
    on_processes = scores(fit(fitting={"runner": vfl.Processes()}, **keys))
    np.testing.assert_array_equal(on_processes, scores(fit(**keys)))
    assert np.abs(on_processes - scores(fit())).max() > 0.01


@pytest.mark.parametrize("level", ["P0", "P1", "P2"])
def test_modules_run_on_another_device(tmp_path, level):
    """Torch's lazy tensors stand in for a GPU's: they mix with no others, and NumPy cannot read them."""
    backend = pytest.importorskip("torch._lazy.ts_backend")
    if not getattr(backend, "is_started", False):
        backend.init()
        backend.is_started = True
    places = set()

    def bottom():
        made = layers(2, 4, lambda layer: layer.requires_grad_(False))
        made[0].register_forward_hook(lambda layer, inputs, output: places.add(output.device.type))
        return made

    model = {"epochs": 1, "batch_size": 160, "head": [4]}
    expected = scores(fit(level, model, bottom=bottom()))
    found = fit(level, model, {"out": tmp_path}, {"device": "lazy"}, bottom=bottom(), device="lazy")
    assert "lazy" in places
    np.testing.assert_allclose(scores(found), expected, atol=1e-5)
    np.testing.assert_allclose(scores(vfl.load(tmp_path, modules={"lab": bottom()})), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"optimizer": torch.optim.LBFGS}, "LBFGS needs a closure"),
        ({"optimizer": lambda p: (torch.optim.SGD(p), None)}, "A scheduler goes in lr_scheduler"),
        ({"scheduler": SCHEDULERS["step"]}, "scheduler is for Dask"),
        ({"lr_scheduler": lambda optimizer: 0.1}, "one of torch's schedulers"),
        ({"lr_scheduler": SCHEDULERS["plateau"]}, "only the active party has"),
        ({"lr_scheduler": lambda o: lr_scheduler.OneCycleLR(o, 0.1, total_steps=3)}, "lr_scheduler ran out"),
        ({"lr_scheduler": SCHEDULERS["step"], "level": "P4"}, "or lr_scheduler of"),
        ({"device": "cuda:99"}, "cannot use device = 'cuda:99'"),
        ({"device": "abacus"}, "cannot use device = 'abacus'"),
        ({"device": "meta"}, "cannot use device = 'meta'"),
        ({"bottom": MODULES["weight norm"](2, 4), "fitting": {"runner": vfl.Processes()}}, "vfl.Threads"),
    ],
)
def test_what_cannot_work_is_refused_by_name(keys, message):
    with pytest.raises(vfl.InputError, match=message):
        fit(**keys)


def test_the_benchmark_trains_one_model_both_ways():
    result = split.run(None, 1000, 2)
    assert result["loss"]["vfl"] == pytest.approx(result["loss"]["torch"], abs=0.05)
    assert result["loss"]["vfl"] < 2.3
    assert "times as long as plain torch" in split.describe(result)


class Rows(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.last = nn.GRU(28, 32, batch_first=True), nn.Linear(32, 8)

    def forward(self, images):
        return self.last(self.gru(images)[1][0])


@pytest.mark.slow
def test_a_gru_learns_mnist_with_defaults(shared_data):
    with np.load(shared_data / "mnist.npz") as mnist:
        x, y = mnist["x_train"][:3000], mnist["y_train"][:3000]
    torch.manual_seed(0)
    parties = [
        vfl.ActiveParty("labels", None, ids=range(3000), labels=y),
        vfl.PassiveParty("images", x, ids=range(3000), bottom=Rows()),
    ]
    assert vfl.SplitVFL(level="P1", baseline=False).fit(parties).metrics_["accuracy"] > 0.8


def test_no_default_holds_a_deep_module_at_chance():
    torch.manual_seed(0)
    hidden = [layer for _ in range(6) for layer in (nn.LazyLinear(8), nn.Tanh())]
    model = {"epochs": 15, "batch_size": None, "baseline": False}
    assert fit(model=model, bottom=nn.Sequential(*hidden)).metrics_["auc"] > 0.95
    assert fit(model=model | {"weight_decay": 12 / 320}, bottom=nn.Sequential(*hidden)).metrics_["auc"] < 0.9
