from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LinearRegression
from torch import nn

import vfl
from parties.errors import PeerError
from tests.methods.runs import fit, messages, same_weights, stopped_and_resumed
from tests.tables import frames, parties_of
from vfl.methods import SelectComponents, Transfer, select_components
from vfl.networks.method import Method
from vfl.networks.wrapper import Wrapper

pytestmark = pytest.mark.filterwarnings("ignore::vfl.estimators.progress.VflWarning")


@dataclass(frozen=True)
class Wrapping(Method):
    kind = "wrapping"

    def on_built(self, stage):
        return replace(stage, role=Wrapper(stage.role))


def test_the_choice_and_the_new_weights_are_those_of_forward_regression():
    torch.manual_seed(0)
    layer, h = nn.Linear(8, 5), torch.randn(200, 6) @ torch.randn(6, 6) + 3
    x = torch.cat([torch.zeros(200, 2), h], dim=1)
    target, chosen = layer(x).detach().numpy(), []

    def fitted(columns):
        return LinearRegression().fit(h[:, columns].numpy(), target).predict(h[:, columns].numpy())

    for _ in range(3):
        rest = set(range(6)) - set(chosen)
        chosen.append(min(rest, key=lambda j: ((fitted([*chosen, j]) - target) ** 2).sum()))
    kept = select_components.prune(layer, slice(2, 8), h, 3)
    assert np.flatnonzero(kept).tolist() == sorted(chosen)
    np.testing.assert_allclose(layer(x).detach(), fitted(chosen), atol=1e-4)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("rank", [0, 1])
def test_components_that_repeat_each_other_go_at_no_cost(rank, bias):
    torch.manual_seed(0)
    layer, h = nn.Linear(6, 4, bias=bias), torch.randn(50, rank) @ torch.randn(rank, 6)
    before = layer(h).detach()
    assert select_components.prune(layer, slice(0, 6), h, 3).sum() == 3
    np.testing.assert_allclose(layer(h).detach(), before, atol=1e-5)


def test_the_messages_and_their_bytes():
    method = SelectComponents(keep=0.25, after=1)
    model = fit(frames(500), methods=[method], epochs=2, batch_size=400, record=True)
    assert messages(model, "telco", "train") == [
        "embedding",
        "delta",
        "kept_components",
        "embedding",
        "delta",
    ]
    sent = [
        r for r in model.views_["telco"].records if r.name in ("embedding", "delta") and r.phase == "train"
    ]
    assert [record.array.shape for record in sent] == [(400, 8), (400, 8), (400, 2), (400, 2)]
    first, second = model.history_["bytes"]
    assert 0.25 < second / first < 0.26
    assert all(fact.text in model.disclosure_ for fact in method.disclose(model.terms_, model.roster_))


@pytest.mark.parametrize("combine", ["sum", "concat"])
def test_the_stored_model_ignores_what_was_dropped(combine, tmp_path):
    tables = frames(500, 3)
    model = fit(tables, methods=["select_components"], combine=combine, epochs=10)
    kept = model.report_["kept_components"]
    assert model.part("shop").report["kept_components"] == {"shop": kept["shop"]}
    assert combine == "concat" or kept["shop"] == kept["telco"]
    blocks = model.roster_.passives if combine == "concat" else ["telco"]
    used = np.flatnonzero(model.part("bank").tensors["head.0.weight"][:, 3:].any(axis=0))
    assert used.tolist() == [8 * place + j for place, name in enumerate(blocks) for j in kept[name]]
    assert len(used) == 3 * len(blocks) and model.metrics_["auc"] > 0.95
    model.save(tmp_path)
    assert vfl.load(tmp_path).predict(tables).equals(model.predict(tables))


def test_keeping_everything_is_plain_p1():
    tables = frames(200)
    assert same_weights(fit(tables, methods=[SelectComponents(keep=1.0)]), fit(tables))


@pytest.mark.slow
@pytest.mark.parametrize("after", [1, 2, 3])
def test_a_resumed_run_ends_bit_for_bit_alike(after, tmp_path):
    tables, methods = frames(300, 3), [SelectComponents(after=after)]
    assert same_weights(stopped_and_resumed(tables, tmp_path, methods=methods), fit(tables, methods=methods))


@pytest.mark.slow
def test_it_combines_with_methods_that_leave_the_step_alone():
    methods = ["select_samples", "select_components", Transfer(to="telco"), Wrapping()]
    assert fit(frames(800), methods=methods, epochs=8).metrics_["auc"] > 0.95


def test_a_choice_of_the_wrong_size_is_refused(monkeypatch):
    choose = select_components.choose
    monkeypatch.setattr(select_components, "choose", lambda h, weight, count: choose(h, weight, count + 1))
    with pytest.raises(PeerError, match="another number of components"):
        fit(frames(100), methods=["select_components"])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"level": "P2"}, "use level P1"),
        ({"level": vfl.P1(compression="topk")}, "compression"),
        ({"level": vfl.P1(schedule="fedbcd")}, "schedule"),
        ({"kind": vfl.AggVFL}, "SplitVFL"),
        ({"methods": ["select_components", "one_shot"]}, "and one_shot"),
        ({"methods": ["semi_supervised", "select_components"]}, "and semi_supervised"),
        ({"methods": [Wrapping(), "select_components"]}, "list it before"),
        ({"methods": [{"kind": "select_components", "keep": 0.0}]}, "keep"),
        ({"methods": [{"kind": "select_components", "after": 2}], "early_stopping": True}, "after = 1"),
        ({"epochs": 1}, "Lower after"),
        ({"embedding_size": 1025}, "at most 1,024"),
        ({"head": nn.Sequential(nn.Tanh(), nn.Linear(11, 1))}, "starts with an nn.Linear"),
        ({"head": nn.Linear(11, 1).requires_grad_(False)}, "not frozen"),
    ],
)
def test_refusals(settings, words):
    with pytest.raises(vfl.InputError, match=words):
        fit(frames(40), **{"methods": ["select_components"]} | settings)


def test_defences_are_refused():
    model = vfl.SplitVFL(level="P1", methods=["select_components"])
    with pytest.raises(vfl.InputError, match=r"select_components .* defenses"):
        model.fit(parties_of(frames(40), telco={"defenses": ["laplace"]}))
