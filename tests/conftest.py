import importlib.util
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.seeded_secrets"]

# Parties and test workers share few cores; spinning math threads would starve them.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session", autouse=True)
def one_start():
    """Each start of the dearest attack takes seconds. The notebooks' tests run them all."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("vfl.audit.attacks.stand_in.STARTS", 1)
        yield


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public data sets that lies beside the checkout."""
    if not (SHARED / "data").is_dir():
        pytest.skip("the public data sets are not beside the checkout, in ../shared/data")
    return SHARED / "data"


@pytest.fixture(scope="session")
def make_job(shared_data, tmp_path_factory):
    """Writes a fresh folder for a job on real data: credit, credit3, adult, bank or housing."""
    spec = importlib.util.spec_from_file_location("make_jobs", SHARED / "make_jobs.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return lambda name: module.make(tmp_path_factory.mktemp("jobs"), name)


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path_factory):
    """`database(name)` gives the URL of a fresh, empty database."""
    from tests import databases

    is_file = request.param == "sqlite"
    with (
        databases.sqlite(tmp_path_factory.mktemp("databases")) if is_file else databases.postgresql() as make
    ):
        yield make
