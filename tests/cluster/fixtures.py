"""The cluster for any test that asks. pyproject.toml loads this as a plugin."""

import pytest

from tests.cluster.cluster import running_cluster


@pytest.fixture(scope="session")
def cluster(bin_dir):
    with running_cluster(bin_dir.parent) as running:
        yield running


@pytest.fixture
def namespace(cluster):
    """The name of a fresh namespace that enforces the `restricted` level."""
    name = cluster.create_namespace()
    yield name
    cluster.delete_namespace(name)
