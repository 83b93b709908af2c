from contextlib import contextmanager

from distributed import Client, LocalCluster


@contextmanager
def start_local_client(**cluster_options):
    """Yield a client of two worker processes. All sockets, including the scheduler's HTTP server, use 127.0.0.1."""
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        **cluster_options,
    )
    with cluster, Client(cluster) as client:
        yield client
