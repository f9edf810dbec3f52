import os
import socket
import sys
import time

import pytest

from parties import cluster
from parties.errors import InputError
from parties.workers import open_workers
from psi import buckets
from tests.psi.clusters import KillOnce, distributed, local_cluster, worker_processes
from tests.psi.running import common, named, run


@pytest.fixture(scope="module")
def client():
    with local_cluster() as client:
        yield client


def test_tasks_run_in_the_clusters_processes(client):
    with open_workers(scheduler=client.scheduler.address) as workers:
        assert (workers.count, workers.local) == (2, False)
        assert workers.submit(os.getpid).result() in worker_processes(client)
        assert list(workers.map(list, [(len, "ab"), "c"])) == [[len, "ab"], ["c"]]
        with pytest.raises(ZeroDivisionError):
            workers.submit(divmod, 1, 0).result()


@pytest.mark.parametrize(
    ("method", "parties"), [("ecdh", 2), ("ot", 3), ("vole", 2), ("vole", 3), ("fuzzy", 2)]
)
def test_alignment_is_the_same_on_a_cluster(client, short_rounds, method, parties):
    sets = named(*(range(10 * party, 10 * party + 60) for party in range(parties)))
    fields = {name: {"text": ids} for name, ids in sets.items()}
    local, remote = (
        run(sets, method=method, fields=fields, schedulers=given)
        for given in ({}, dict.fromkeys(sets, client))
    )
    for name in sets:
        assert remote[name].result.positions.tolist() == local[name].result.positions.tolist() != []
    assert client.status == "running"


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ot", "vole"])
def test_alignment_survives_a_killed_worker(client, short_rounds, method, tmp_path, monkeypatch):
    monkeypatch.setattr(buckets, "BUCKET_KEYS", 100)
    sets, before = named(range(2000), range(500, 2500)), worker_processes(client)
    client.register_plugin(KillOnce(tmp_path / "killed", nth=4))
    assert common(sets, run(sets, method=method, schedulers={"a": client})) == common(sets, run(sets))
    assert int((tmp_path / "killed").read_text()) in before


@pytest.fixture
def scheduler(monkeypatch):
    """One with no worker."""
    monkeypatch.setattr(cluster, "PATIENCE_SECONDS", 0.3)
    monkeypatch.setattr(cluster, "_POLL_SECONDS", 0.05)
    with local_cluster(workers=0) as client:
        yield client


def test_a_cluster_without_workers_ends_the_wait(scheduler):
    with pytest.raises(InputError, match="has had no worker"), open_workers(scheduler=scheduler):
        pass


def test_a_lost_scheduler_ends_the_wait(scheduler, monkeypatch):
    monkeypatch.setattr(cluster, "PATIENCE_SECONDS", 100)
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 2)
    with cluster.connect(scheduler.scheduler.address) as executor:
        waiting = executor.submit(time.sleep, 0)
        scheduler.cluster.close()
        with pytest.raises(InputError, match="has gone away"):
            waiting.result(60)
        with pytest.raises(InputError, match="has gone away"):
            executor.submit(time.sleep, 0).result(60)


def test_an_unreachable_scheduler_is_named(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with (
            pytest.raises(InputError, match=f"Cannot reach the Dask scheduler at {address}"),
            open_workers(scheduler=address),
        ):
            pass


@pytest.mark.parametrize("given", ["", 8786])
def test_a_scheduler_must_be_an_address_or_a_client(given):
    with pytest.raises(InputError, match="must be an address"), open_workers(scheduler=given):
        pass


def test_without_dask_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, distributed.__name__, None)
    with pytest.raises(InputError, match="install distributed"), open_workers(scheduler="tcp://127.0.0.1:0"):
        pass
