"""`podring data fetch`, against a server on this machine."""

import gzip
import hashlib
import os
import re

import pytest

from tests.e2e.results import assert_refused
from tests.support import mirror_of, write_idx_dataset


@pytest.fixture
def fetch(podring):
    """fetch(folder, *arguments) runs the command with a mirror that serves the folder."""
    env = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}

    def run(folder, *arguments):
        with mirror_of(folder) as url:
            return podring("data", "fetch", *arguments, "--mirror", url, env=env)

    return run


@pytest.mark.parametrize(
    ("flags", "folder"), [([], "datasets/fashion-mnist"), (["--output", "here"], "here")]
)
def test_keeps_no_file_with_the_wrong_sum(fetch, tmp_path, flags, folder):
    impostor = write_idx_dataset(tmp_path / "mirror", gzipped=True)
    served = hashlib.md5((impostor / "train-images-idx3-ubyte.gz").read_bytes()).hexdigest()
    result = fetch(impostor, "fashion-mnist", *flags)
    assert result.returncode == 1
    assert served in result.stderr.splitlines()[-1]
    assert not list((tmp_path / folder).iterdir())


def test_takes_the_real_files_however_they_are_compressed(fetch, fashion_mnist, tmp_path):
    assert fetch(fashion_mnist, "fashion-mnist").returncode == 0
    fetched = sorted((tmp_path / "datasets/fashion-mnist").iterdir())
    assert [len(gzip.decompress(path.read_bytes())) for path in fetched] == [
        16 + 10_000 * 784,
        8 + 10_000,
        16 + 60_000 * 784,
        8 + 60_000,
    ]
    # They are kept, so a mirror that has nothing will do.
    assert fetch(tmp_path, "fashion-mnist").returncode == 0


def test_reports_a_mirror_that_lacks_the_files(fetch, tmp_path):
    result = fetch(tmp_path, "fashion-mnist")
    assert result.returncode == 1
    assert re.search(r"train-images-idx3-ubyte\.gz.*404", result.stderr.splitlines()[-1])


def test_lists_the_datasets_for_an_unknown_name(fetch, tmp_path):
    assert_refused(fetch(tmp_path, "imagenet"), "imagenet", "fashion-mnist")
    assert not list(tmp_path.iterdir())
