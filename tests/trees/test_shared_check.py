"""`vfl check` on trees that are grown on shares."""

import pytest

from tests.tables import frames, write_job
from vfl.jobs import check
from vfl.jobs.job import read_job

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize(
    "more", [pytest.param("", marks=pytest.mark.slow), '\n[parties.notary]\nrole = "dealer"\n']
)
def test_check_forecasts_bytes_and_rounds_and_finds_what_is_too_large(more, tmp_path):
    job = write_job(
        tmp_path, frames(600, columns=4), 'model = "boost"\nlevel = "P4"\nepochs = 2\nmax_depth = 3'
    )
    job.write_text(text := job.read_text() + more)
    found = check.to_json(check.check(read_job(job)))["estimate"]
    report = read_job(job).estimator().fit(read_job(job).parties()).report_
    assert 0.75 < found["bytes_sent"] / sum(report["bytes_sent"].values()) < 1.3
    assert 0.85 < found["rounds"] / report["rounds"] < 1.15
    job.write_text(text.replace("max_depth = 3", "max_depth = 8\nmax_bins = 255"))
    assert "gains to compare" in check.check(read_job(job)).problems[0]
