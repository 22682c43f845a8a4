"""Starting an actor takes most of a second, so the tests share a cluster and a few databases."""

import pytest
from mock_cluster import MockCluster

from bench.cluster import local_cluster


@pytest.fixture(scope="session")
def cluster():
    """Two nodes with separate disks. Even shards are assigned to "a", and odd ones to "b"."""
    with local_cluster("a", "b") as nodes:
        yield nodes


@pytest.fixture
def mock_cluster(monkeypatch):
    """Replaces Ray. The test fails if a request that it intercepts is never sent."""
    mock = MockCluster(monkeypatch)
    yield mock
    assert mock.count_unused_interceptors() == 0
