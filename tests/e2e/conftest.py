import subprocess

import pytest

from tests.support import write_idx_dataset


@pytest.fixture(scope="session")
def small_data(tmp_path_factory):
    """256 training and 64 test images in Fashion-MNIST's shape. Tests must not change it."""
    return write_idx_dataset(tmp_path_factory.mktemp("small-data"))


@pytest.fixture
def podring(bin_dir, tmp_path):
    """podring(*arguments) runs the program to its end, in the test's own folder."""

    def run(*arguments, **options):
        command = [bin_dir / "podring", *map(str, arguments)]
        return subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, timeout=120, **options
        )

    return run
