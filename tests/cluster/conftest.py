import dask
import pytest
from distributed import LocalCluster

from threshold_tasks.cluster import spread


@pytest.fixture(scope="package")
def cluster():
    # If the scheduler misses a worker's death, it otherwise waits five minutes for a heartbeat.
    with (
        dask.config.set({"distributed.scheduler.worker-ttl": "45 seconds"}),
        LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None, host="127.0.0.1") as started,
    ):
        yield started
        spread.connect(started.scheduler_address).close()


@pytest.fixture
def address(cluster):
    return cluster.scheduler_address
