"""Local threads and a real Dask cluster on loopback give the same results."""

import operator
import socket
import sys

import numpy as np
import psutil
import pytest
from distributed import LocalCluster
from landscape import fitted, read

from geoocc import cluster, parallel, progress
from geoocc.errors import GeooccError
from geoocc.results.maps import render_maps

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}


@pytest.mark.parametrize("threads", [1, 3])
def test_results_come_in_order_with_few_under_way(threads):
    taken = []
    with parallel.using(threads):
        items = (taken.append(number) or number for number in range(50))
        for number, result in enumerate(cluster.distribute(operator.mul, items, shared=3)):
            assert result == 3 * number
            assert len(taken) <= number + 2 * threads
        with pytest.raises(ZeroDivisionError):
            list(cluster.distribute(operator.truediv, [1, 0, 1], shared=1))
    assert len(taken) == 50


def test_maps_survive_a_killed_worker(tmp_path_factory, tmp_path):
    fit, options, killed = fitted(tmp_path_factory, "dynamic"), {"tile": 10, "only": ["occupancy", "change"]}, []
    local = render_maps(fit, tmp_path / "local", **options)
    with LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as workers:

        def kill_midway(stage, fraction):
            if stage == "Mapping" and fraction > 0.3 and not killed:
                busiest = max(workers.scheduler.workers.values(), key=lambda worker: worker.nbytes)
                killed.append(psutil.Process(workers.workers[busiest.name].pid))
                killed[0].kill()

        with progress.listening(kill_midway):
            remote = render_maps(fit, tmp_path / "remote", scheduler=workers.scheduler_address, **options)
        assert not killed[0].is_running() or killed[0].status() == psutil.STATUS_ZOMBIE
    for one, other in zip(local, remote, strict=True):
        assert np.array_equal(read(one.path), read(other.path), equal_nan=True)


def test_a_missing_cluster_is_explained(monkeypatch):
    def run(address):
        return list(cluster.distribute(operator.mul, [1], shared=1, scheduler=address))

    monkeypatch.setattr(cluster, "PATIENCE_SECONDS", 0.5)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(GeooccError, match="No Dask scheduler answers"):
            run(address := f"tcp://127.0.0.1:{silent.getsockname()[1]}")
    with LocalCluster(n_workers=0, **LOOPBACK) as empty, pytest.raises(GeooccError, match="no workers"):
        run(empty.scheduler_address)
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(GeooccError, match="pip install distributed"):
        run(address)
