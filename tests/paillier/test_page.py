from pathlib import Path

from vfl.networks.protocols.p2 import layout, tape

PAGE = (Path(__file__).parents[2] / "docs" / "paillier.md").read_text(encoding="utf-8")


def test_the_page_lists_every_activation_and_format():
    assert all(kind.__name__ in PAGE for kind in tape.ELEMENTWISE)
    raised = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
    for form in (layout.ROW_GRADIENT, layout.INPUT, layout.WEIGHT, layout.SLOPE):
        assert f"| 2{form.whole} | 2⁻{form.fraction} |".translate(raised).replace("| ²", "| 2") in PAGE
