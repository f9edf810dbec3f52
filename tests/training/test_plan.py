import pytest
from hypothesis import given
from hypothesis import strategies as st

import vfl
from parties.net import Roster
from vfl.plan.batch_rule import check_batch_rule, widths
from vfl.plan.batches import Defaults, make_plan
from vfl.plan.disclosure import Disclosure, Fact, Topic
from vfl.plan.shapes import Layer, LayerShapes, ModelShapes


def stack(*sizes):
    layers = []
    for inputs, outputs in zip(sizes, sizes[1:], strict=False):  # noqa: RUF007
        layers += [
            Layer("Linear", inputs, outputs, (inputs + 1) * outputs),
            Layer("ReLU", outputs, outputs, 0),
        ]
    return LayerShapes(sizes[0], sizes[-1], tuple(layers[:-1]))


@given(st.integers(2, 10**6), st.integers(0, 2000), st.none() | st.integers(50, 10**6))
def test_batches_cover_the_rows_and_none_is_short(rows, width, size):
    plan = make_plan(vfl.SplitVFL(batch_size=size).terms(), rows, 16 * width, Defaults())
    batches = [plan.batch(index) for index in range(plan.batches)]
    assert [batch.start for batch in batches] == [0] + [batch.stop for batch in batches[:-1]]
    assert batches[-1].stop == rows
    lengths = [batch.stop - batch.start for batch in batches]
    assert (min(lengths), max(lengths)) == (plan.smallest_batch, plan.largest_batch)
    assert plan.smallest_batch >= min(rows, size or 16 * width)
    assert plan.epochs * plan.batches >= 200
    assert sorted(plan.order(3)) == list(range(plan.batches))


@pytest.mark.parametrize(
    ("level", "own", "passive", "head", "expected"),
    [
        ("P1", stack(5), stack(12, 8), stack(13, 4, 1), {}),
        ("P2", stack(5), stack(12, 8), stack(13, 4, 1), {"b": 13 * 8}),
        ("P2", stack(5), stack(12, 8), stack(13, 1), {"b": 13}),
        ("P2", stack(0), stack(12, 8), stack(8, 4, 1), {"b": 13 * 8}),
        ("P2", stack(0), stack(12, 8), stack(8, 1), {"b": 13}),
        ("P2", stack(5), stack(12, 32, 1), stack(6, 1), {"b": 449}),
        (vfl.P2(hide_embeddings=True), stack(5), stack(12, 8), stack(13, 4, 1), {"b": 13 * 8, "a": 61}),
        ("P4", stack(5), stack(12, 8), stack(13, 4, 1), {}),
    ],
)
def test_widths(level, own, passive, head, expected):
    shapes = ModelShapes("binary", 1, {"a": own, "b": passive}, head)
    assert widths(vfl.SplitVFL(level=level).terms(), Roster("a", ("b",)), shapes) == expected


def test_the_batch_rule_draws_its_line_at_four_rows_an_equation():
    plan = make_plan(vfl.SplitVFL(batch_size=52).terms(), 520, 13, Defaults())
    check_batch_rule(plan, "b", 13)
    with pytest.raises(vfl.InputError, match="At least 56 rows"):
        check_batch_rule(plan, "b", 14)


def test_a_disclosure_keeps_text_as_text_in_a_notebook():
    facts = [Fact("<i>", "<script>"), Fact(Topic.LABELS, "<u>")]
    page = Disclosure.of("<b>", facts)._repr_html_()
    assert "<h4>&lt;b&gt;</h4>" in page
    assert "<b>Labels:</b> &lt;u&gt;" in page
    assert "<li>&lt;script&gt;</li>" in page
    assert "<script>" not in page
    assert "<i>" not in page
