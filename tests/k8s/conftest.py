import contextlib
import shutil

import pytest

from tests.k8s.workspace import Workspace
from tests.support import write_idx_dataset


@pytest.fixture(scope="session")
def small_dataset(tmp_path_factory):
    return write_idx_dataset(tmp_path_factory.mktemp("small"))


@pytest.fixture
def space(cluster, namespace, bin_dir, small_dataset, tmp_path):
    """A Workspace whose claim holds a synthetic dataset in `small`."""
    with contextlib.closing(Workspace(cluster, namespace, bin_dir / "podring", tmp_path)) as space:
        shutil.copytree(small_dataset, space.export / "small").chmod(0o755)
        yield space
