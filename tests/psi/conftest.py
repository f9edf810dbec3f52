import pytest

from parties.crypto import field, sorting, symmetric
from parties.ot import expansion, silent, vole


@pytest.fixture(params=["kernel", "numpy"])
def backend(request, monkeypatch):
    if request.param == "numpy":
        for module in (symmetric, field, sorting, expansion):
            monkeypatch.setattr(module, "kernel", None)
    elif symmetric.kernel is None:
        pytest.skip("the C kernel is not built")


@pytest.fixture
def short_rounds(monkeypatch):
    """Sizes with no security, at which VOLE starts at once and a round gives 1,152 correlations."""
    monkeypatch.setattr(silent, "FIRST", silent.Lpn(1 << 8, 50, 7))
    monkeypatch.setattr(vole, "LPN", silent.Lpn(1 << 6, 40, 5))
