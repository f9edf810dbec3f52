"""IDs that are spelled in several ways: the warning, and the key that makes them match."""

import hashlib
import uuid
import warnings

import numpy as np
import pandas as pd
import pytest

import vfl
from parties.data import IdRules
from parties.data.parse.ids import combine
from parties.data.vectors import strings
from parties.errors import InputError
from tests.data.reading import read
from tests.tables import frames, parties_of, write_job
from vfl.jobs import align, check
from vfl.jobs.job import read_job
from vfl.serving.id_index import IdIndex

DIGESTS = [hashlib.md5(bytes([row])).hexdigest() for row in range(200)]
UUIDS = [str(uuid.UUID(digest)) for digest in DIGESTS]
MAILS = [f"user.{row}@example.org" for row in range(200)]
PHONES = [f"+1415555{row:04d}" for row in range(200)]


@pytest.mark.parametrize(
    ("rules", "spelled", "cells"),
    [
        (
            "email",
            "ann@example.org",
            ["Ann@Example.ORG", "MAILTO:ann@example.org", "Lee, A <Ann@example.org>"],
        ),
        ("email", "jörg@bücher.de", ["JÖRG@xn--bcher-kva.de", "<jörg@BÜCHER.de.>", "jörg@bücher.de;"]),
        ("email", "a.nn+x@gmail.com", ["A.nn+X@gmail.com"]),
        ("email", "Nobody", ["Nobody"]),
        ("phone", "+442079460958", ["+44 20 7946 0958", "0044 (0)20 7946-0958", "442079460958.0"]),
        ("phone", "+14155550100", ["tel:+1-415-555-0100", "1 (415) 555\u20110100", "(+1) 415.555.0100"]),
        ("phone", "+14155550100x12", ["+1 415 555 0100 ext. 12", "1-415-555-0100 x12"]),
        ("phone", "02079460958", ["020 7946 0958", "(020) 7946-0958"]),
        ("phone GB", "+442079460958", ["020 7946 0958", "2079460958", "442079460958", "00442079460958"]),
        ("phone us", "+14155550100", ["(415) 555-0100", "14155550100", "011 1 415 555 0100"]),
        ("phone US", "+442079460958", ["011 44 20 7946 0958", "442079460958", "0044 20 7946 0958"]),
        ("phone IT", "+390236618300", ["02 3661 8300", "+39 02 36618300"]),
        ("phone", "unknown", ["unknown"]),
        ("hex", "0adbeef1", ["0ADBEEF1", "0x0adbeef1", "\\x0adbeef1", "0a:db:ee:f1", "MD5:0adbeef1"]),
        ("hex", DIGESTS[0], [UUIDS[0], f"{{{UUIDS[0].upper()}}}", f"urn:uuid:{UUIDS[0]}"]),
        ("hex", "Not-Hex", ["Not-Hex"]),
    ],
)
def test_a_format_gives_one_spelling(rules, spelled, cells):
    found = combine([strings([*cells, spelled, " "])], IdRules(False, False, *rules.split()))
    assert found.to_pylist() == [spelled] * (len(cells) + 1) + [None]


@pytest.mark.parametrize(
    "keys",
    [
        {"id_format": "mail"},
        {"align": {"phone_region": "US"}},
        {"id_format": "phone", "align": {"phone_region": "UK"}},
        {"id_format": "hex", "align": {"id_format": "email"}},
    ],
)
def test_wrong_keys_are_refused(keys):
    with pytest.raises(InputError, match=r"id_format|phone_region"):
        vfl.AggVFL(**keys).terms()


def notes(ids, **rules):
    return " ".join(read(pd.DataFrame({"id": ids}), IdRules(**rules)).spelling_notes())


@pytest.mark.parametrize(
    ("ids", "change", "remedy", "rules"),
    [
        (MAILS, str.capitalize, 'id_format = "email"', {"id_format": "email"}),
        (MAILS, "<{}>".format, 'id_format = "email"', {"id_format": "email"}),
        (DIGESTS, str.upper, 'id_format = "hex"', {"id_format": "hex"}),
        (DIGESTS, "0x{}".format, 'id_format = "hex"', {"id_format": "hex"}),
        (UUIDS, lambda cell: cell.replace("-", ""), 'id_format = "hex"', {"id_format": "hex"}),
        (PHONES, lambda cell: f"{cell[:5]} {cell[5:]}", 'id_format = "phone"', {"id_format": "phone"}),
        ([f"CU-{row}" for row in range(200)], str.lower, "fold_case = true", {"fold_case": True}),
        ([f"CU-{row}" for row in range(200)], lambda cell: cell.replace("-", ""), "punctuation", None),
    ],
)
def test_one_id_in_another_spelling_is_warned_of(ids, change, remedy, rules):
    assert not notes(ids)
    mixed = [*ids[:77], change(ids[77]), *ids[78:]]
    assert remedy in notes(mixed) and mixed[77] in notes(mixed).replace("0X", "0x")
    assert not (rules and notes(mixed, **rules))


def test_ids_of_one_style_get_no_warning():
    letters = np.array(list("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"))
    tokens = ["".join(token) for token in np.random.default_rng(0).choice(letters, (200, 15))]
    for ids in (tokens, ["C" + digest[:6] for digest in DIGESTS], range(-50, 50), ["Ann Lee", "Bo O'Neil"]):
        assert not notes(list(ids))


def test_what_a_format_cannot_settle_is_warned_of():
    assert "phone_region" in notes([*PHONES, "(415) 555-9999"], id_format="phone")
    assert not notes([*PHONES, "(415) 555-9999"], id_format="phone", phone_region="US")
    assert '"n.n." is not an e-mail address' in notes([*MAILS, "n.n."], id_format="email")


def mixed_pair():
    tables = {name: table.sort_values("id").assign(id=MAILS) for name, table in frames(200).items()}
    tables["telco"]["id"] = [mail.title() if row % 50 == 0 else mail for row, mail in enumerate(MAILS)]
    return tables


@pytest.mark.slow
def test_the_warning_comes_at_any_overlap_and_the_model_keeps_the_remedy(tmp_path):
    tables = mixed_pair()
    with pytest.warns(UserWarning, match='telco.*id_format = "email"'):
        model = vfl.SecureBoost(level="P1", epochs=20, max_depth=2).fit(parties_of(tables))
    assert model.report_["rows"]["aligned"] == 196
    model.set_params(id_format="email").fit(parties_of(tables), out=tmp_path)
    assert model.report_["rows"]["aligned"] == 200 and not model.report_["warnings"]
    loaded = vfl.load(tmp_path)
    tables["bank"]["id"] = tables["bank"]["id"].str.upper()
    scores = loaded.predict(tables)
    assert loaded.id_format == "email" and (scores["status"] == "ok").all()
    assert scores["id"].tolist() == tables["bank"]["id"].tolist()
    served = IdIndex(loaded.requests(tables)["bank"].read())
    assert served.rows([("Mailto:User.7@example.org",), ("user7@example.org",)]) == [7, -1]


def test_mixed_ids_that_all_match_get_no_warning():
    tables = mixed_pair()
    tables["bank"]["id"] = tables["telco"]["id"].to_numpy()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model = vfl.SecureBoost(level="P1", epochs=20, max_depth=2).fit(parties_of(tables))
    assert not model.report_["warnings"]


@pytest.mark.slow
def test_align_and_check_warn_and_take_the_key(tmp_path):
    path, events = write_job(tmp_path, mixed_pair()), []
    for common, key in ((196, ""), (200, '[align]\nid_format = "email"\n')):
        path.write_text(path.read_text() + key)
        events.clear()
        report = align.run(read_job(path), tmp_path / "out", observe=lambda *event: events.append(event))
        found = check.check(read_job(path))
        assert report["rows"]["aligned"] == found.common == common
        assert [name for name, event in events if "id_format" in str(event)] == ["telco"] * (not key)
        assert any("id_format" in note for note in found.notes) == (not key)


@pytest.mark.slow
def test_differing_numbers_of_id_columns_are_named(tmp_path):
    tables = frames(100)
    tables["bank"]["shop"] = "x"
    path = write_job(tmp_path, tables)
    path.write_text(path.read_text().replace('id_column = "id"', 'id_column = ["id", "shop"]', 1))
    job = read_job(path)
    assert '"bank" has 2 ID columns and "telco" has 1 ID column' in check.check(job).problems[0]
    for command in (lambda: job.estimator().fit(job.parties()), lambda: align.run(job, tmp_path / "out")):
        with pytest.raises(InputError, match=r"number of ID columns .* is (2 here and 1|1 here and 2)"):
            command()
