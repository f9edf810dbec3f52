"""Inputs that reach a module as they are: tokens, dicts of arrays and lazy Datasets."""

import weakref

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset, IterableDataset, TensorDataset

import vfl

ROWS = 600
RANDOM = np.random.default_rng(0)
IDS = np.arange(ROWS)
TOKENS = RANDOM.integers(1, 40, (ROWS, 5))
Y = (TOKENS[:, 0] % 2).astype(int)
BANK = pd.DataFrame({"id": IDS, "noise": RANDOM.normal(size=ROWS), "y": Y})
FLOATS = (RANDOM.normal(size=(ROWS, 3)) + 2 * Y[:, None]).astype(np.float32)


def bank(**keys):
    return vfl.ActiveParty("bank", BANK, label_column="y", **keys)


def lab(data, bottom, **keys):
    return vfl.PassiveParty("lab", data, ids=IDS, bottom=bottom, preprocess=False, **keys)


def fit(passive, level="P1", **keys):
    return vfl.SplitVFL(level=level, **{"epochs": 3, "baseline": False, **keys}).fit([bank(), passive])


def scores(model, data):
    return model.predict({"bank": BANK, "lab": (data, IDS)})["p_1"].to_numpy()


def changed(data, value):
    return np.where(IDS[:, None] == 300, value, data)


def embedding():
    torch.manual_seed(0)
    return nn.Sequential(nn.Embedding(40, 4), nn.Flatten(), nn.Linear(20, 8))


class Spy(nn.Module):
    """Notes what it is called with, in a list that its copies share."""

    def __init__(self, convert):
        super().__init__()
        self.seen = []
        self.note, self.convert = lambda x: self.seen.append(x), convert

    def forward(self, x):
        self.note(x)
        return self.convert(x)


@pytest.mark.slow
@pytest.mark.parametrize("level", ["P0", "P1"])
def test_an_embedding_bottom_learns_token_ids(level):
    assert fit(lab(TOKENS, embedding()), level, epochs=40, learning_rate=0.03).metrics_["accuracy"] > 0.98


def test_tokens_that_would_be_rescaled_get_a_warning():
    bottom = nn.Sequential(Spy(lambda x: x.long().abs()), *embedding())
    model = fit(vfl.PassiveParty("lab", TOKENS, ids=IDS, bottom=bottom))
    assert any("set preprocess=False" in text for text in model.report_["warnings"])


@pytest.mark.slow
def test_every_container_of_the_same_tokens_gives_the_same_model():
    tensor = torch.from_numpy(TOKENS)
    expected = scores(fit(lab(TOKENS, embedding())), TOKENS)
    for data in (
        tensor,
        TOKENS.tolist(),
        TensorDataset(tensor),
        list(tensor),
        pd.Series(TOKENS.tolist(), IDS[::-1]),
    ):
        np.testing.assert_array_equal(scores(fit(lab(data, embedding())), data), expected)


@pytest.mark.slow
def test_a_dict_arrives_with_its_types_and_with_the_rows_of_its_ids():
    data = {"tokens": TOKENS, "big": IDS + 2**60, "pixels": IDS.astype(np.uint8), "text": list(map(str, IDS))}
    data["counts"] = sparse.coo_matrix(TOKENS)
    spy = Spy(lambda batch: batch["tokens"])
    order = RANDOM.permutation(ROWS)
    parties = [
        vfl.ActiveParty("bank", BANK.iloc[order], label_column="y"),
        lab(data, nn.Sequential(spy, embedding())),
    ]
    model = vfl.SplitVFL(level="P1", epochs=40, learning_rate=0.03, baseline=False)
    assert model.fit(parties).metrics_["accuracy"] > 0.98
    for batch in spy.seen:
        rows = np.array(batch["text"], int)
        assert batch["big"].tolist() == (rows + 2**60).tolist()
        assert batch["pixels"].dtype == torch.uint8
        np.testing.assert_array_equal(batch["tokens"], TOKENS[rows])
        np.testing.assert_array_equal(batch["counts"], TOKENS[rows])


class Sentences(Dataset):
    def __len__(self):
        return ROWS

    def __getitem__(self, row):
        return torch.from_numpy(TOKENS[row, : 1 + row % 5])


def padded(rows):
    return pad_sequence(rows, batch_first=True)


def first_token():
    return nn.Sequential(Spy(lambda x: x[:, 0]), nn.Embedding(40, 4), nn.LazyLinear(8))


@pytest.mark.parametrize("runner", [vfl.Threads, pytest.param(vfl.Processes, marks=pytest.mark.slow)])
def test_a_collated_dataset_trains_and_its_model_is_loaded_again(tmp_path, runner):
    passive = lab(Sentences(), first_token(), collate_fn=padded)
    model = vfl.SplitVFL(level="P1", epochs=10, batch_size=60, learning_rate=0.03, baseline=False).fit(
        [bank(), passive], out=tmp_path, runner=runner()
    )
    assert model.metrics_["accuracy"] > 0.98
    loaded = vfl.load(tmp_path, modules={"lab": first_token()})
    np.testing.assert_array_equal(loaded.predict([bank(), passive])["p_1"], scores(model, Sentences()))
    with pytest.raises(vfl.InputError, match="training had preprocess=False and a collate_fn"):
        scores(loaded, Sentences())


class Jittered(Dataset):
    """Counts its reads, and the most rows that were in memory together."""

    def __init__(self):
        self.reads, self.alive, self.most = np.zeros(ROWS, int), weakref.WeakSet(), 0

    def __len__(self):
        return ROWS

    def __getitem__(self, row):
        self.alive.add(item := torch.from_numpy(FLOATS[row]) + torch.randn(3) / 10)
        self.reads[row] += 1
        self.most = max(self.most, len(self.alive))
        return item


def test_a_dataset_is_read_a_batch_at_a_time_and_augmented_afresh_but_repeatably():
    data, spy = Jittered(), Spy(lambda x: x)
    first = fit(lab(data, nn.Sequential(spy, nn.LazyLinear(8))), batch_size=48)
    assert data.most <= 64
    training = torch.cat([batch for batch in spy.seen if len(batch) == 48])
    assert len(training.unique(dim=0)) == len(training) == 3 * 480
    again = fit(lab(Jittered(), nn.Sequential(Spy(lambda x: x), nn.LazyLinear(8))), batch_size=48)
    np.testing.assert_array_equal(scores(first, FLOATS), scores(again, FLOATS))


@pytest.mark.slow
@pytest.mark.parametrize("level", ["P2", vfl.P2(hide_embeddings=True), "P3", "P4"], ids=str)
def test_above_p1_each_row_passes_a_frozen_encoder_once(tmp_path, level):
    def bottom():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(3, 3).requires_grad_(False), nn.Softplus(), nn.LazyLinear(2))

    data = Jittered()
    model = fit(
        lab(data, bottom()),
        level,
        epochs=3,
        batch_size=120,
        head=[4],
        allow_small_batches=True,
        learning_rate=0.1,
    )
    assert data.reads[2:].max() == 2  # some also give the secret seed, and the first two the sizes
    assert (data.reads == 1).sum() >= ROWS - 258
    assert model.metrics_["auc"] > 0.65
    model.save(tmp_path)
    loaded = vfl.load(tmp_path, modules={"lab": bottom()})
    np.testing.assert_allclose(scores(loaded, FLOATS), scores(model, FLOATS), atol=1e-4)
    if level == "P2":
        with pytest.raises(vfl.InputError, match="other frozen layers"):
            scores(vfl.load(tmp_path, modules={"lab": nn.Sequential(nn.Linear(3, 3), *bottom()[1:])}), FLOATS)


@pytest.mark.slow
def test_at_p2_prepared_features_pass_a_frozen_encoder_once_and_train_as_at_p1():
    found = {}
    for level in ("P1", "P2"):
        torch.manual_seed(0)
        spy = Spy(lambda x: x)
        bottom = nn.Sequential(spy, nn.Linear(3, 4).requires_grad_(False), nn.Linear(4, 2))
        passive = vfl.PassiveParty("lab", FLOATS, ids=IDS, bottom=bottom)
        model = fit(passive, level, batch_size=240, head=[4], allow_small_batches=True)
        found[level] = sum(len(x) for x in spy.seen if len(x) > 2), scores(model, FLOATS)
    assert (found["P1"][0], found["P2"][0]) == (3 * ROWS, ROWS)
    np.testing.assert_allclose(found["P1"][1], found["P2"][1], atol=1e-3)


@pytest.mark.slow
def test_the_active_party_takes_them_too_and_has_a_baseline():
    active = vfl.ActiveParty("bank", TOKENS, ids=IDS, labels=Y, bottom=embedding(), preprocess=False)
    model = vfl.SplitVFL(epochs=25, head=[8], embedding_size=1, learning_rate=0.05).fit(
        [active, vfl.PassiveParty("lab", BANK[["id", "noise"]])]
    )
    assert min(model.metrics_["accuracy"], model.baseline_["accuracy"]) > 0.95


def test_floats_need_no_module_and_are_not_standardised():
    model = vfl.AggVFL(level="P1", epochs=2).fit([bank(), lab(FLOATS, None)])
    weights = model.part("lab").tensors["bottom.0.weight"][0]
    p = scores(model, np.float32([[0, 0, 0], [1, 0, 0]] * (ROWS // 2)))
    shifted = scores(model, np.float32([[1, 0, 0], [1, 0, 0]] * (ROWS // 2)))
    logit = lambda p: np.log(p / (1 - p))  # noqa: E731
    assert logit(shifted[0]) - logit(p[0]) == pytest.approx(weights[0], rel=1e-3)


class Endless(IterableDataset):
    def __iter__(self):
        yield from FLOATS


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: lab(BANK, None), "this is a table"),
        (lambda: lab(Endless(), None), "__len__ and __getitem__"),
        (lambda: lab({"a": TOKENS, "b": TOKENS[1:]}, None), "the same number"),
        (lambda: lab([[1], [1, 2]], None), "differ in length"),
        (lambda: vfl.PassiveParty("lab", TOKENS, collate_fn=padded), "collate_fn needs False"),
        (lambda: fit(vfl.PassiveParty("lab", TOKENS, preprocess=False)), "Pass ids="),
        (lambda: fit(lab(TOKENS[1:], embedding())), "599 rows"),
        (lambda: fit(lab(TOKENS, None)), "int64 rows .* Give it a module"),
        (lambda: fit(lab({"a": TOKENS}, embedding())), "cannot take a dict: {'a': 'int64 rows"),
        (lambda: fit(lab(changed(TOKENS, 40), embedding())), "failed on a batch of data: index out of range"),
        (lambda: scores(fit(lab(FLOATS, None)), FLOATS[:, :2]), "failed on a batch of data: mat1"),
        (lambda: fit(lab(changed(FLOATS, np.nan), None)), r"data\[300\], or a row of its batch, holds NaN"),
        (lambda: fit(lab(FLOATS[:, 0], None)), r"Pass data\[:, None\]"),
        (lambda: fit(lab({"a": BANK}, None)), "under 'a': .* this is a table"),
        (lambda: fit(lab(np.ma.masked_less(FLOATS, 0), None)), "a tensor has no mask"),
        (lambda: fit(lab(Sentences(), first_token())), "Give collate_fn"),
        (lambda: fit(lab(TOKENS, embedding()), "P2"), "Embedding layer"),
        (lambda: fit(lab(FLOATS, None), methods=["distill"]), "the method distill needs its features"),
        (lambda: fit(lab(FLOATS, None, defenses=["distance_correlation"])), "distance_correlation needs"),
        (lambda: fit(lab(FLOATS, None)).explain({"bank": BANK, "lab": (FLOATS, IDS)}), "average row"),
        (
            lambda: fit(lab(FLOATS, None)).predict([bank(), vfl.PassiveParty("lab", FLOATS, ids=IDS)]),
            "training had",
        ),
        (lambda: vfl.SecureBoost(level="P1").fit([bank(), lab(FLOATS, None)]), "only SplitVFL and AggVFL"),
        (lambda: vfl.Scorecard(level="P1").fit([bank(), lab(FLOATS, None)]), "only SplitVFL and AggVFL"),
        (lambda: vfl.profile([bank(), lab(FLOATS, None)]), "Remove preprocess=False"),
    ],
)
def test_what_cannot_work_is_refused_by_name(attempt, message):
    with pytest.raises(vfl.InputError, match=message):
        attempt()


@pytest.mark.parametrize(("value", "message"), [(np.nan, "holds NaN"), (-99, "its output for that row")])
def test_the_active_party_gives_no_score_that_is_not_a_number(value, message):
    def parties(x):
        bottom = Spy(lambda batch: (batch + 10).log())
        own = vfl.ActiveParty("lab", x, ids=IDS, labels=Y, bottom=bottom, preprocess=False)
        return [own, vfl.PassiveParty("bank", BANK.drop(columns="y"))]

    model = vfl.SplitVFL(level="P1", epochs=1, baseline=False).fit(parties(FLOATS))
    with pytest.raises(vfl.InputError, match=rf"data\[300\].* {message}"):
        model.predict(parties(changed(FLOATS, value)))


def test_an_array_may_have_either_byte_order():
    model = fit(lab(FLOATS, None), epochs=1)
    np.testing.assert_array_equal(scores(model, FLOATS.astype(">f4")), scores(model, FLOATS))
