"""Further programs as release 0.1.0 had them written. What they register is undone after each test."""

import importlib
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest

import vfl
from tests.tables import frames, parties_of
from vfl.compression import CODECS, Codec, Quantize
from vfl.defenses import Sparsify
from vfl.plan.options import choose
from vfl.training import loop
from vfl.training.method import Method

QUICK = {"epochs": 1, "batch_size": 40, "allow_small_batches": True, "baseline": False}


@dataclass(frozen=True, kw_only=True)
class Preset(vfl.P2):
    kind = "released_preset"


@dataclass(frozen=True, kw_only=True)
class Listed(Sparsify):
    kind = "released_listed"
    levels: ClassVar = {"active": ("P2",)}


@dataclass(frozen=True)
class Scoring(Method):
    kind = "released_scoring"

    def conclude(self, run, role):
        from vfl.training.loop import predict, validate

        run.details["again"] = validate(role, run.feed)
        scores = predict(role, run.side.objective, run.feed.x)
        run.details["scored"] = 0 if scores is None else len(scores)


@dataclass(frozen=True)
class Whole(Codec):
    kind = "released_whole"

    def size(self, count):
        return 4 * count

    def _encode(self, values):
        return [values.view(np.uint8)]

    def _decode(self, data, count):
        return np.frombuffer(data.tobytes(), np.float32)


def test_a_subclass_of_p2_that_keeps_its_protocol_is_p2():
    assert (Preset().name, Preset(hide_embeddings=True).name) == ("P2", "P2-hidden")
    tables = frames(rows=100)
    trees = vfl.SecureBoost(level=Preset(), epochs=1, max_depth=1).fit(parties_of(tables), record=True)
    assert trees.views_["telco"].received("encrypted_gradients")
    model = vfl.SplitVFL(level=Preset(), **QUICK).fit(parties_of(tables, bank={"defenses": [Listed()]}))
    assert [defense["kind"] for defense in model.report_["defenses"]] == ["released_listed"]


@pytest.mark.parametrize("runner", [vfl.Threads, pytest.param(vfl.Processes, marks=pytest.mark.slow)])
def test_a_method_may_call_the_released_loop_beside_a_released_codec(runner, monkeypatch):
    monkeypatch.setitem(CODECS, Whole.kind, Whole)
    model = vfl.SplitVFL(level=vfl.P1(compression=Whole()), methods=[Scoring()], **QUICK)
    report = model.fit(parties_of(frames(rows=100)), runner=runner()).report_
    assert report["again"]["auc"] == report["metrics"]["auc"]
    assert report["scored"] == report["rows"]["train"]
    assert importlib.import_module("vfl.networks.learner").PREDICTION_ROWS == loop.PREDICTION_ROWS


def test_a_method_runs_whatever_its_module_is_called(monkeypatch):
    """The release's manual had a method's file go in vfl/methods."""
    monkeypatch.setattr(Scoring.conclude, "__module__", "vfl.methods.scoring")
    model = vfl.SplitVFL(level="P1", methods=[Scoring()], **QUICK).fit(parties_of(frames(rows=100)))
    assert model.report_["scored"] == 80


def test_an_option_is_chosen_from_a_plain_table_of_classes():
    table = {"coarse": Quantize}
    assert choose(table, {"kind": "Coarse", "bits": 2}, "codec") == Quantize(2)
    assert choose(table, Quantize(3), "codec") == Quantize(3)
    with pytest.raises(vfl.InputError, match='There is no codec "topk"'):
        choose(table, "topk", "codec")


def test_a_family_may_build_on_the_trees():
    from vfl.trees.family import fallback

    model = vfl.SecureBoost(level="P1", epochs=1).fit(parties_of(tables := frames(rows=100)))
    table = model.requests({"bank": tables["bank"]})["bank"].read()
    assert fallback(model.part("bank"))(table, np.arange(3)).shape == (3, 2)
