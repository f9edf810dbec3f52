"""What each party receives, as recorded on the wire."""

import numpy as np
import pytest

import vfl
from parties.errors import PeerError
from parties.net.view import View
from parties.runners import Threads
from tests.mpc.harness import PAIR, RESULT, TRIO, assert_uniform, run, share
from tests.tables import frames, parties_of
from vfl.mpc import functions
from vfl.mpc.arithmetic import Computation
from vfl.mpc.backends.dealer import service
from vfl.mpc.backends.dealer.service import Op

LEVELS = {"P2-hidden": vfl.P2(hide_embeddings=True), "P3": "P3", "P4": "P4"}
OPENINGS = {"P2-hidden": {"opened_gradient"}, "P3": {"opened_weights"}, "P4": set()}
LOOP = {"is_best", "saved", "pairwise_key", "pairwise_keys"}  # the same at every level, or public keys
BASE_TRANSFERS = {"ot_offer", "ot_choices"}  # points of a curve
TWO_PARTY = {
    "encrypted_matrix",
    "masked_product",
    "transfer_corrections",
    "ot_rows",
    "silent_seed",
    "silent_trees",
}


def record(level, tables, dealt=True, **options):
    options |= {"level": LEVELS[level], "epochs": 2, "batch_size": 100, "allow_small_batches": True}
    model = vfl.SplitVFL(baseline=False, **{"head": [8]} | options)
    model.fit(parties_of(tables) + [vfl.Dealer("dealer")] * dealt, record=True)
    return {name: learning(view) for name, view in model.views_.items()}


def learning(view):
    """What was received from the start of training on."""
    names = [r.name for r in view.records]
    start = names.index("shapes" if "shapes" in names else "dealer_needed") + 1
    stop = max(i for i, name in enumerate(names) if name in ("opened_prediction", "order")) + 1
    return [r for r in view.records[start:stop] if not r.sent]


def other_data(tables):
    """The same IDs and columns, with other features and labels."""
    rng = np.random.default_rng(1)
    changed = {
        name: table.assign(
            **{column: rng.uniform(size=len(table)) for column in table if column.startswith(name)}
        )
        for name, table in tables.items()
    }
    changed["bank"]["y"] = np.where(rng.random(len(tables["bank"])) < 0.2, "yes", "no")
    return changed


@pytest.fixture(scope="module", params=[("P3", 2), ("P4", 3), ("P2-hidden", 3)], ids=str)
def runs(request):
    level, parties = request.param
    tables = frames(250, parties)
    return level, record(level, tables), record(level, other_data(tables), class_weight="balanced")


def test_all_that_a_holder_receives_is_uniform(runs):
    _, views, _ = runs
    for party in views.keys() - {"dealer"}:
        for name in {r.name for r in views[party]} - LOOP - {"dealer_seed"}:
            assert_uniform([r.array for r in views[party] if r.name == name], f"{name} at {party}")


def test_the_check_of_uniformity_can_fail():
    words = np.random.default_rng(0).integers(0, 2**64, 1000, np.uint64)
    for flawed in ([words >> np.uint64(1)], [words, words[:1]]):
        with pytest.raises(AssertionError):
            assert_uniform(flawed, "flawed")


@pytest.mark.parametrize("roster", [PAIR, TRIO], ids=["two", "three"])
def test_opened_values_are_uniform_though_the_secrets_are_zero(roster):
    # Shares can each be uniform while their sum is bare, so this looks at the sums.
    def body(session):
        opened, exchange = [], session.exchange

        def spying(*parts):
            totals = exchange(*parts)
            opened.extend(total.copy() for total in totals)
            return totals

        def compute():
            y, gate = functions.relu(session, session.matmul(inputs.matrices["b"], x[:8]))
            return functions.softmax(session, gate(functions.sigmoid(session, y)))

        x = share(session, np.zeros((64, 8)))
        inputs = session.inputs(np.zeros((64, 8), np.uint64), {"b": 8})
        task = Computation("twice", 64, inputs.number)
        session.run(task, compute, then=task)  # the active party rehearses here, on bare zeros
        session.exchange = spying
        for _ in range(2):
            session.run(task, compute, then=task)
        return [inputs.matrices["b"].opened, *opened]

    opened = run(roster, body)["a"]
    assert_uniform([array for array in opened if array.dtype == np.uint64], "words")
    assert_uniform([array for array in opened if array.dtype == np.uint8], "flags")


def test_messages_keep_their_shapes_when_the_data_changes(runs):
    _, first, second = runs
    for party in first:
        outlines = [[(r.peer, r.name, r.array.shape) for r in views[party]] for views in (first, second)]
        assert outlines[0] == outlines[1]


def test_the_dealer_receives_only_shapes(runs):
    _, first, second = runs
    assert {(r.peer, r.name) for r in first["dealer"]} == {("bank", "order")}
    for a, b in zip(first["dealer"], second["dealer"], strict=True):
        assert np.array_equal(a.array, b.array)


def test_the_messages_are_the_declared_ones(runs):
    level, views, _ = runs
    overflow = {"opened_overflow"} if level == "P4" else set()
    masked = {"masked_inputs", "masked_words", "masked_flags", "dealer_seed"} | OPENINGS[level]
    assert {r.name for r in views["bank"]} - LOOP == masked | {"corrections", "opened_prediction"} | overflow
    relayed = set() if "shop" in views else {"masked_inputs"}  # the bank's features go straight to its head
    assert {r.name for r in views["telco"]} - LOOP == masked - relayed
    predictions = [r for r in views["bank"] if r.name == "opened_prediction"]
    assert [r.phase for r in predictions] == ["validate"] * (len(views) - 2)  # once, from each passive party
    assert (
        sum(r.name == "masked_inputs" and r.phase == "train" and r.peer == "telco" for r in views["bank"])
        <= 2
    )


@pytest.fixture(
    scope="module",
    params=[
        ("P3", None),
        *(pytest.param(each, marks=pytest.mark.slow) for each in [("P4", [8]), ("P2-hidden", None)]),
    ],
    ids=str,
)
def undealt(request):
    (level, head), tables = request.param, frames(250, columns=6)
    changed = record(level, other_data(tables), False, head=head, class_weight={"no": 1, "yes": 5})
    return level, record(level, tables, False, head=head), changed


def test_without_a_dealer_the_messages_are_the_declared_ones(undealt):
    level, views, _ = undealt
    own = {"masked_tables", "opened_prediction"} | (set() if level == "P2-hidden" else {"opened_overflow"})
    for party, more in (("bank", own), ("telco", set())):
        assert {r.name for r in views[party]} - LOOP == BASE_TRANSFERS | TWO_PARTY | OPENINGS[level] | more


def test_without_a_dealer_all_that_is_received_is_uniform(undealt):
    for party, view in undealt[1].items():
        for name in {r.name for r in view} - LOOP - BASE_TRANSFERS:
            if not name.startswith("opened_"):
                assert_uniform([r.array for r in view if r.name == name], f"{name} at {party}")


def test_without_a_dealer_messages_keep_their_shapes_when_the_data_changes(undealt):
    _, first, second = undealt
    for party in first:
        outlines = [[(r.name, r.array.shape) for r in views[party]] for views in (first, second)]
        assert outlines[0] == outlines[1]


def test_orders_run_one_task_ahead_and_a_wrong_guess_is_harmless():
    def body(session):
        session.net.traffic.taps.append(view := View())
        x, results = share(session, [[-1.0, 2.0]]), []
        for kind, then in ("aa", "aa", "ba", "bb", "aa"):
            function = functions.sign if kind == "a" else lambda s, v: functions.relu(s, v)[0]
            y = session.run(Computation(kind), lambda f=function: f(session, x), Computation(then))
            results.append(session.reveal(RESULT, y, "a"))
        return results, "".join(r.name[0] for r in view.records if r.peer == "dealer")

    results, dealings = run(PAIR, body)["a"]
    assert np.vstack(results).tolist() == [[-1, 1], [-1, 1], [0, 2], [0, 2], [-1, 1]]
    assert dealings == "ooc" + "oc" + "cooc" * 3  # o: an order is placed; c: corrections are taken


@pytest.mark.parametrize(
    "order",
    [
        [[99, 1, 1, 0, 0, 0]],
        [[Op.MASK, -1, 1, 0, 0, 0]],
        [[Op.MASK, 2**40, 2**40, 0, 0, 0]],
        [[Op.HIGH, 1, 1, 5, 0, 0]],
        [[Op.INPUT, 1, 1, 7, 0, 0]],
        [[Op.MASK, 9, 1, 0, 0, 0], [Op.MATMUL, 1, 1, 0, 0, 2]],
    ],
)
def test_the_dealer_refuses_a_malformed_order(order):
    def active(net):
        net.dealer.recv(service.SEED, 32)
        net.dealer.send(service.ORDER, np.array(order))

    with pytest.raises(PeerError, match="cannot be filled"):
        Threads().run(PAIR, {"a": active, "b": lambda net: None, "dealer": service.serve})
