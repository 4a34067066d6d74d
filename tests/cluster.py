"""A local Dask cluster as a context manager."""

from contextlib import contextmanager

import dask
from dask.distributed import Client, LocalCluster


@contextmanager
def start_local_cluster():
    """Yield a client of two worker processes with one thread each."""
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None}
    with (
        dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 GB"}),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # its health pages always listen
            **options,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client
