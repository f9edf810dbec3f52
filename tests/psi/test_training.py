"""Fuzzy linkage, VOLE and clusters, through `fit` and `predict`."""

import numpy as np
import pandas as pd
import pytest

import vfl
from tests.psi.clusters import KillOnce, local_cluster, worker_processes
from tests.tables import frames, parties_of


def without_shared_ids(rows, seed):
    """The bank has the label; the telco has its cause, other IDs, and a typing error in every name."""
    rng = np.random.default_rng(seed)
    names = ["".join(rng.choice(list("abcdefghijklmnop"), 24)) for _ in range(rows)]
    signal = rng.normal(size=rows)
    bank = pd.DataFrame({"id": range(rows), "name": names, "age": rng.normal(size=rows), "y": signal > 0})
    telco = pd.DataFrame({"id": [f"T{row}" for row in range(rows)], "calls": signal})
    telco["customer"] = [f"{name[:9]}x{name[10:]}".upper() for name in names]
    return {"bank": bank, "telco": telco[10:].sample(frac=1, random_state=0)}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*looks like an ID")
@pytest.mark.parametrize("top_k", [1, 3])
def test_fuzzy_linkage_trains_and_predicts(top_k, tmp_path):
    columns = {"bank": {"match_columns": ["name"]}, "telco": {"match_columns": ["customer"]}}
    model = vfl.SplitVFL(level="P1", epochs=30, baseline=False, align={"method": "fuzzy", "top_k": top_k})
    model.fit(parties_of(without_shared_ids(300, 0), **columns), out=tmp_path / "run")
    links = pd.read_csv(tmp_path / "run/bank/links.csv")
    assert sorted(links["id"]) == list(range(10, 300))
    assert links["strength"].between(0.9, 1).all()
    assert not (tmp_path / "run/telco/links.csv").exists()
    assert model.metrics_["auc"] > 0.95
    assert "near misses" in str(model.disclosure_)
    new = without_shared_ids(100, 1)
    scores = vfl.load(tmp_path / "run").predict(new)
    assert scores["status"].tolist() == ["unmatched"] * 10 + ["ok"] * 90
    assert np.mean(scores["prediction"][10:].astype(str) == new["bank"]["y"][10:].astype(str)) > 0.85


@pytest.mark.slow
def test_a_model_aligned_by_vole_is_the_one_aligned_by_ot(short_rounds, tmp_path):
    tables = frames(rows=120, columns=2)

    def scores(method):
        model = vfl.SplitVFL(level="P1", baseline=False, random_state=0, align={"method": method})
        model.fit(parties_of(tables), out=tmp_path / method)
        return vfl.load(tmp_path / method).predict(tables)

    pd.testing.assert_frame_equal(scores("vole"), scores("ot"), check_exact=True)


@pytest.mark.slow
def test_p2_on_a_cluster_gives_the_same_model_though_a_worker_is_killed(tmp_path):
    tables = frames(rows=120, columns=2)

    def scores(**options):
        model = vfl.AggVFL(level="P2", epochs=6, baseline=False).fit(parties_of(tables, **options))
        return model.predict(tables)

    with local_cluster() as client:
        before = worker_processes(client)
        client.register_plugin(KillOnce(tmp_path / "killed", nth=15))  # alignment takes 6 tasks at most
        remote = scores(bank={"scheduler": client}, telco={"scheduler": client.scheduler.address})
    assert int((tmp_path / "killed").read_text()) in before
    pd.testing.assert_frame_equal(remote, scores(), check_exact=True)
