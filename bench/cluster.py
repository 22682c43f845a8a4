"""A local Ray cluster that listens on loopback and makes no external connections.

The isolation depends on private details of Ray's startup, so tests/tools/ray/packages.txt pins
the Ray version.
"""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import ray
from ray.cluster_utils import Cluster

LOOPBACK = "127.0.0.1"
# Declaring zero TPUs stops Ray from querying a cloud metadata server about them.
NO_ACCELERATORS = {"TPU": 0}
ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # On every platform, this makes Ray use the loopback address instead of detecting an external
    # one.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    # By default, Ray runs its workers at a lower scheduling priority than other processes.
    "RAY_worker_niceness": "0",
}


class LocalCluster:
    """Named Ray nodes that simulate machines with separate disks.

    Each node has its own working directory, so the path `DISK` resolves to a different directory on
    each node.
    """

    DISK = Path("/proc/self/cwd")

    def __init__(self, cluster: Any, directory: Path) -> None:
        self._cluster = cluster
        self._directory = directory
        self._nodes: dict[str, Any] = {}

    def disk(self, name: str) -> Path:
        """Returns the directory that `DISK` resolves to on the node `name`."""
        return self._directory / name

    def start(self, name: str) -> None:
        self.disk(name).mkdir(exist_ok=True)
        previous_directory = Path.cwd()
        os.chdir(self.disk(name))
        try:
            self._nodes[name] = self._cluster.add_node(
                node_ip_address=LOOPBACK,
                resources={f"bitsieve:{name}": 1, **NO_ACCELERATORS},
                include_dashboard=False,
                include_log_monitor=False,
                no_monitor=True,
            )
        finally:
            os.chdir(previous_directory)

    def stop(self, name: str) -> None:
        """Stops the node `name`, which must not be the head node (the first one started)."""
        self._cluster.remove_node(self._nodes.pop(name))


@contextmanager
def local_cluster(*names: str) -> Iterator[LocalCluster]:
    """Starts the nodes `names` and connects to them. Deletes their directories on exit."""
    with (
        tempfile.TemporaryDirectory(prefix="ray") as directory,
        mock.patch.dict(
            os.environ, ENVIRONMENT, RAY_TMPDIR=directory, RAY_AUTH_TOKEN=secrets.token_hex()
        ),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # Even with the dashboard and usage reports disabled, this server queries cloud metadata
        # addresses and sends a usage report that says reporting is disabled.
        mock.patch("ray._private.node.Node.start_api_server"),
    ):
        cluster = Cluster()
        try:
            nodes = LocalCluster(cluster, Path(directory))
            for name in names:
                nodes.start(name)
            ray.init(cluster.address, log_to_driver=False, logging_level="error")
            yield nodes
        finally:
            ray.shutdown()
            cluster.shutdown()
