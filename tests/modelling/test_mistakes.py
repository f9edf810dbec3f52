"""What a modeller gets wrong, or brings in an unusual form."""

import numpy as np
import pandas as pd
import pytest

import vfl
from tests.modelling.lenders import book, deal
from vfl.jobs.check import check
from vfl.jobs.job import read_job

pytestmark = pytest.mark.filterwarnings("ignore:.*steps", "ignore:.*stop far short", "ignore:.*chance")


def quick(**terms):
    return vfl.AggVFL(level="P1", epochs=2, baseline=False, standard_errors=False, **terms)


def test_a_warm_start_keeps_the_earlier_columns_and_says_so():
    frame = book(300)
    earlier = quick().fit(deal(frame))
    for keys in ({"drop": ["age"]}, {"weight_column": "age"}):
        with pytest.raises(vfl.InputError, match='init uses "age"'):
            quick().fit(deal(frame, bank=keys), init=earlier)
    more = {"bank": ["income", "age", "region"], "telco": ["arrears", "spend", "tenure", "w"]}
    with pytest.warns(UserWarning, match='Left out "w": init was trained without it'):
        quick().fit(deal(frame, more), init=earlier)
    later = quick().fit(deal(frame, bank={"weight_column": "w"}), init=earlier)
    assert not any("Left out" in text for text in later.report_["warnings"])


def test_weights_that_leave_one_class_are_refused():
    frame = book(300).assign(w=lambda f: f["y"])
    with pytest.raises(vfl.InputError, match="weigh more than 0 all have one label"):
        quick().fit(deal(frame, bank={"weight_column": "w"}))


@pytest.mark.parametrize(
    ("grid", "words"),
    [(None, "A grid has"), (["epochs"], "A grid has"), ({"threshold": [0.2, 0.5]}, "does not change")],
)
def test_a_grid_that_cannot_be_searched_is_refused(grid, words):
    with pytest.raises(vfl.InputError, match=words):
        vfl.search(quick(), deal(book(50)), grid)


def test_split_table_takes_several_id_columns_and_repeated_ids():
    frame = book(300)
    frame, columns = pd.concat([frame, frame[:50].assign(age=30)]), {"a": ["age"], "b": ["spend"]}
    keys = {"label_column": "y", "columns": columns, "id_column": ["id", "region"]}
    parties = vfl.split_table(frame, **keys, options={"a": {"duplicates": "keep"}})
    assert [len(party.data) for party in parties] == [350, 300]
    assert (quick().fit(parties).predict(parties)["status"] == "ok").all()
    with pytest.raises(vfl.InputError, match="Pass them to split_table itself"):
        vfl.split_table(frame, **keys, options={"a": {"id_column": "id"}})


def test_an_adapter_takes_columns_in_any_form_or_names_the_fault():
    frame = book(300)
    adapter = vfl.sklearn.VerticalClassifier(quick(), {"a": "income", "b": np.arange(4, 6)})
    assert list(adapter.fit(frame, frame["y"]).model_.coefficients("b").index)[-1] == "spend"
    for columns, words in (({"a": [1], "b": [40]}, "position 40"), ([[1], [2]], "by party")):
        with pytest.raises(vfl.InputError, match=words):
            adapter.set_params(columns=columns).fit(frame, frame["y"])


def test_a_profile_of_flags():
    frame = book(300).assign(owner=lambda f: f["age"] > 45, ticked=lambda f: np.where(f["w"] > 2, 7, np.nan))
    found = vfl.profile(deal(frame, {"bank": ["owner", "ticked"], "telco": ["spend"]}))["bank"]
    assert found.columns["vif"].isna().tolist() == [False, True]
    assert {text.removesuffix(", missing") for text in found.bins["bin"][:2]} == {"false", "true"}


def test_cut_offs_segments_times_and_calibration_name_their_faults(tmp_path):
    parties = deal(frame := book(300))
    model = quick().fit(parties)
    model.evaluate(parties, threshold=np.float32(0.25)).save(tmp_path)
    with pytest.raises(vfl.InputError, match="segment names one column"):
        model.evaluate(parties, segment=["region", "age"])
    dated = deal(frame.assign(t="2025-03-01"), bank={"time_column": "t", "validation_from": 202507})
    with pytest.raises(vfl.InputError, match="should hold a number, as validation_from does"):
        quick().fit(dated)
    amounts = deal(book(300, task="regression"))
    with pytest.raises(vfl.InputError, match="this label is a number"):
        quick().fit(amounts).calibrate(amounts)


@pytest.mark.parametrize(
    ("rows", "again", "words"), [(150, 0, "exact equations"), (400, 200, "many rows"), (400, 0, "")]
)
def test_check_foresees_a_refusal_of_class_counts(tmp_path, rows, again, words):
    bank, telco = (party.data for party in deal(book(rows)))
    pd.concat([bank[:again], bank]).to_csv(tmp_path / "bank.csv", index=False)
    telco.to_csv(tmp_path / "telco.csv", index=False)
    (tmp_path / "job.toml").write_text(
        'job = { model = "scorecard", level = "P1" }\n'
        'parties.telco = { data = "telco.csv" }\n'
        'parties.bank = { data = "bank.csv", label_column = "y", duplicates = "keep", '
        'share = ["statistics"] }\n'
    )
    job = read_job(tmp_path)
    assert [words in text for text in check(job).problems] == [True] * bool(words)
    if words:
        with pytest.raises(vfl.InputError, match=words):
            job.estimator().fit(job.parties())
