"""A researcher's attacks, seeds and refused levels, in the audit and the level benchmark."""

import json
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

import vfl
from tests.audit.test_commands import Page, job, run  # noqa: F401
from tests.tables import frames, parties_of
from tests.test_manual import PAGES, examples
from vfl.analysis.levels import compare, examine_levels
from vfl.audit import Attack, Backdoor, audit, examine, networks
from vfl.audit.attacks.direct import Sign
from vfl.audit.report import terminal

QUICK = {"level": "P1", "epochs": 2, "batch_size": 80, "baseline": False}


@dataclass
class Answer(Attack):
    """Answers with a function."""

    answer: object

    def guess(self, view, known):
        return self.answer(view, known)


def answering(answer, **attributes):
    vars(attack := Answer(answer)).update(attributes)
    return attack


def last(name):
    def answer(view, known):
        messages = view.received(name, known.victim)
        guess = np.full((len(view.x), messages[0].array.shape[1] if messages else 1), np.nan)
        for message in messages:
            guess[message.rows] = message.array
        return guess

    return answer


def score(attack, model=None, parties=None, name="Answer"):
    found = audit(model or vfl.AggVFL(**QUICK), parties or parties_of(frames(200)), attacks=[attack])
    return found.set_index(["attack", "attacker"]).score[name]


@pytest.mark.slow
def test_the_manuals_attack_and_defence_appear_in_the_benchmarks_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    program = examples(PAGES["docs/extending.md"])[0]
    assert len(program.strip().splitlines()) < 40
    exec(program, names := {"__name__": "__main__"})
    text = " ".join(Page(tmp_path / "levels" / "levels.html").text.split())
    assert "SurpriseAdds up the length of each row's gradients" in text[text.index("What was tried") :]
    assert "Defence: equal_lengths at “bank”" in text[: text.index("What leaked")]
    assert "All rows of a batch get gradients of one length." in text
    _, defended = json.loads((tmp_path / "levels" / "levels.json").read_text())["levels"]
    found = {each["attack"]: each for each in defended["attacks"]}
    assert found["surprise"]["score"] < found["surprise"]["floor"] + 0.02 < 0.99 < found["direction"]["score"]
    model, parties = names["bundled"](rows=1500)
    assert score(names["Surprise"], model.set_params(level="P1"), parties, "surprise")["telco"] > 0.9


@pytest.mark.parametrize("level", ["P1", vfl.P1(compression={"kind": "quantize", "bits": 8})])
def test_messages_carry_their_epoch_step_and_rows(level):
    seen = []
    attack = answering(lambda view, known: seen.extend(view.received()) or last("delta")(view, known))
    assert score(attack, vfl.AggVFL(**QUICK | {"level": level}))["telco"] > 0.99
    assert [(m.name, m.peer, m.epoch, m.step) for m in seen] == [
        ("delta", "bank", n // 2, n) for n in range(4)
    ]
    assert sorted(np.concatenate([m.rows for m in seen[:2]])) == list(range(160))


def test_the_built_in_attacks_are_attacks_that_can_be_passed_and_subclassed():
    class Copied(Sign):
        pass

    assert all(isinstance(attack, Attack) and attack.description for attack in networks.BUILT_IN)
    found = audit(vfl.AggVFL(**QUICK), parties_of(frames(200)), attacks=[Sign(), Copied]).set_index("attack")
    assert list(found.index) == ["side knowledge", "sign", "Copied", "combined"]
    assert found.score["sign"] == found.score["Copied"] == 1


def test_all_adds_to_the_built_in_attacks_and_skip_takes_any_away():
    skip = [*(name for name in networks.ATTACKS if name != "sign"), "second", "membership"]
    attacks = ["all", answering(last("delta")), answering(None, name="second")]
    found = audit(vfl.AggVFL(**QUICK), parties_of(frames(200)), attacks=attacks, skip=skip)
    assert list(found.attack) == ["side knowledge", "sign", "Answer", "combined"]


def test_an_attack_on_features_is_told_its_victim_and_may_answer_in_torch():
    attack = answering(
        lambda *given: torch.tensor(last("embedding")(*given)).requires_grad_(), secret="features"
    )
    found = score(attack, vfl.AggVFL(**QUICK | {"batch_size": 160}), parties_of(frames(200, 3, columns=1)))
    assert (found["bank"] > 0.999).tolist() == [True, True]
    assert found[["telco", "shop"]].isna().all()


def test_an_attack_on_embeddings_is_scored_against_the_final_ones():
    model = vfl.AggVFL(**QUICK | {"epochs": 10})
    assert score(answering(last("embedding"), secret="embeddings"), model)["bank"] > 0.99


def test_an_attack_on_trees_gets_their_messages_by_epoch():
    def first_gradients(view, known):
        first, second = view.received("gradients")
        assert (first.epoch, second.epoch, view.steps, view.bottom) == (0, 1, (), None)
        return first.array[first.rows, 0]

    attacks = [answering(first_gradients), answering(None, name="rows", secret="embeddings"), "samples"]
    found = examine(vfl.SecureBoost(level="P1", epochs=2), parties_of(frames(200)), attacks=attacks, rows=100)
    assert [finding.attack.name for finding in found.findings] == ["side knowledge", "samples", "Answer"]
    assert (found.leakage["label_auc"], found.leakage["label_attack"]) == (1, "Answer")
    assert 'The attack "rows" was not tried' in found.notes[-1]


def test_a_backdoor_of_ones_own_marks_images_for_ones_own_module():
    class Corner(Backdoor):
        def marker(self, x):
            return lambda rows: rows.index_fill(3, torch.tensor([0]), 4.0)

    class Honest(Corner):
        def poison(self, x, seats, mark, random):
            return x

    random, ids = np.random.default_rng(0), np.arange(600)
    own, images = random.normal(size=(600, 1)), random.normal(size=(600, 1, 4, 4))
    y = 1 * (own[:, 0] + images[:, 0, 2, 2] > 0.8)
    bottom = nn.Sequential(nn.Conv2d(1, 16, 2), nn.ReLU(), nn.Flatten(), nn.LazyLinear(8))
    parties = [
        vfl.ActiveParty("bank", own, ids=ids, labels=y),
        vfl.PassiveParty("camera", images, ids=ids, bottom=bottom),
    ]
    model = vfl.SplitVFL(**QUICK | {"epochs": 12})
    planted, honest = audit(model, parties, attacks=[Corner, Honest]).itertuples()
    assert planted.score > planted.floor + 0.6
    assert honest.score == honest.floor == planted.floor


@pytest.mark.parametrize("answer", [None, [], np.full(160, np.nan)])
def test_no_answer_is_not_tried(answer):
    assert score(answering(lambda view, known: answer)).isna().all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (np.zeros(7), "160 rows are attacked"),
        (np.zeros((160, 2)), r"2 column\(s\). Give 1"),
        (["yes"] * 160, "Return numbers"),
        (0.5, "160 rows are attacked"),
    ],
)
def test_a_wrong_answer_stops_the_benchmark_and_is_never_blamed_on_a_level(answer, words):
    attack = answering(lambda view, known: answer if view.received("delta") else None)
    with pytest.raises(vfl.InputError, match=f'The attack "Answer", by "telco", .*{words}'):
        compare(vfl.AggVFL(**QUICK), parties_of(frames(200)), ["P0", "P1"], attacks=[attack])


@pytest.mark.parametrize("spoil", [lambda v, k: v.x.fill(0), lambda v, k: v.received()[0].array.fill(0)])
def test_an_attack_cannot_spoil_the_view_and_its_error_names_it(spoil):
    with pytest.raises(ValueError, match="read-only") as caught:
        score(answering(spoil))
    assert 'The attack "Answer"' in caught.value.__notes__[0]


@pytest.mark.parametrize(
    ("scope", "words"),
    [
        ({"attacks": [Attack("idle")]}, "makes no guess"),
        ({"attacks": [answering(None, name="Least-Squares")]}, "a name of its own"),
        ({"attacks": [answering(None), answering(None)]}, "a name of its own"),
        ({"attacks": [answering(None, secret="label")]}, 'Did you mean "labels"'),
        ({"attacks": [answering(None, secret="integrity")]}, "only a vfl.audit.Backdoor"),
        ({"attacks": [answering(None, rows="validation")]}, "for features also"),
        ({"attacks": [len]}, "is no attack"),
        ({"seeds": 0}, "from 1 to 100"),
        ({"seeds": [1, 2]}, "from 1 to 100"),
    ],
)
def test_a_wrong_attack_or_count_of_seeds_is_refused_before_any_training(scope, words, monkeypatch):
    monkeypatch.setattr(vfl.AggVFL, "fit", None)
    with pytest.raises(vfl.InputError, match=words):
        compare(vfl.AggVFL(), parties_of(frames(200)), **scope)


@pytest.mark.slow
def test_each_seed_holds_out_other_rows_and_every_level_the_same():
    seen = []

    @answering
    def spy(view, known):
        ranks = stats.rankdata(
            np.concatenate([view.x, view.x_validation])[:, 0]
        )  # scaling leaves these alone
        seen.append(set(ranks[len(view.x) :]))

    compare(vfl.AggVFL(**QUICK), parties_of(frames(200)), ["P0", "P1"], attacks=[spy], seeds=3)
    assert seen[:3] == seen[3:] and {len(rows) for rows in seen} == {40}
    assert max(len(seen[a] & seen[b]) for a, b in ((0, 1), (0, 2), (1, 2))) < 20


def test_an_ids_rows_stay_on_one_side_under_every_seed():
    tables, seen = frames(100), []
    tables["bank"] = tables["bank"].iloc[np.arange(200) // 2]
    spy = answering(lambda view, known: seen.append(np.isin(view.x_validation[:, 0], view.x[:, 0]).tolist()))
    audit(vfl.AggVFL(**QUICK), parties_of(tables, bank={"duplicates": "keep"}), attacks=[spy], seeds=2)
    assert seen == [[False] * 40] * 2


@pytest.mark.slow
def test_seeds_give_students_intervals_in_the_json_the_terminal_and_the_page(job, tmp_path):  # noqa: F811
    class FromAPackage(Sign):
        name = "from a package"

    arguments = "bench", "levels", job, "--levels", "P1", "--attacks", "model-completion,from-a-package"
    once = json.loads(run(*arguments, "--json").stdout)["levels"][0]
    result = run(*arguments, "--seeds", 3, "--out", tmp_path, "--json", "--skip", "from_a_package")
    (level,) = json.loads(result.stdout)["levels"]
    assert once["leakage"]["label_attack"] == FromAPackage.name and "intervals" not in once
    assert level["seeds"][0]["auc"] == once["metrics"]["auc"]
    aucs = [seed["auc"] for seed in level["seeds"]]
    low, high = stats.t.interval(0.95, 2, np.mean(aucs), stats.sem(aucs))
    assert level["metrics"]["auc"] == pytest.approx(np.mean(aucs)) and len(set(aucs)) == 3
    assert level["intervals"]["auc"] == pytest.approx([low, min(high, 1)])
    least, most = level["intervals"]["label_auc"]
    assert least < level["leakage"]["label_auc"] < most
    for text in (result.stderr, Page(tmp_path / "levels.html").text):
        assert all(w in text for w in (f"{low:.3f} to", f"{least:.3f} to {most:.3f}", "means of 3 runs"))


@pytest.mark.slow
def test_seeds_say_so_where_the_job_fixes_its_validation_rows():
    tables = frames(200)
    tables["bank"]["held"] = np.arange(200) < 40
    parties = parties_of(tables, bank={"validation_column": "held"})
    (row,) = compare(vfl.AggVFL(**QUICK), parties, ["P1"], attacks=["sign"], seeds=2).itertuples()
    assert "all seeds have the same ones" in row.notes
    assert row.auc_low < row.auc <= row.auc_high


def test_the_model_is_asked_for_its_levels_and_each_refusal_is_listed(tmp_path):
    class Picky(vfl.AggVFL):
        def terms(self):
            if (terms := super().terms()).level.name != "P1":
                raise vfl.InputError(f"<b>{terms.level.name}</b> is not for me.")
            return terms

    found = examine_levels(Picky(**QUICK), parties_of(frames(200)), attacks=["sign"])
    found.save(tmp_path, "job")
    levels, page = (
        json.loads((tmp_path / "levels.json").read_text())["levels"],
        Page(tmp_path / "levels.html"),
    )
    assert [level["level"] for level in levels] == ["P0", "P1", "P2", "P2-hidden", "P3", "P4"]
    for level in (levels[0], *levels[2:]):
        assert level["refused"] == f"<b>{level['level']}</b> is not for me."
        assert level["refused"] in page.text[: page.text.index("What leaked")]
        assert level["refused"] in terminal.comparison(found.audits, found.refused)


def test_faulty_data_is_an_error_and_no_levels_refusal():
    tables, tried = frames(200), []
    tables["bank"]["y"] = "yes"
    with pytest.raises(vfl.InputError, match=r"class|one label"):
        examine_levels(vfl.AggVFL(**QUICK), parties_of(tables), announce=tried.append)
    assert tried == ["P0", "P1"]
