"""`podring data fetch`, against a server on this machine.

Only the makers' own files pass the check, and Debian's copies are recompressed. So tests/data
covers a download that succeeds, with sums of its own.
"""

import contextlib
import functools
import hashlib
import http.server
import os
import re
import threading

import pytest

from tests.e2e.results import assert_refused
from tests.support import write_idx_dataset


@contextlib.contextmanager
def mirror_of(folder):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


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


def test_reports_a_mirror_that_lacks_the_files(fetch, tmp_path):
    result = fetch(tmp_path, "fashion-mnist")
    assert result.returncode == 1
    assert re.search(r"train-images-idx3-ubyte\.gz.*404", result.stderr.splitlines()[-1])


def test_lists_the_datasets_for_an_unknown_name(fetch, tmp_path):
    assert_refused(fetch(tmp_path, "imagenet"), "imagenet", "fashion-mnist")
    assert not list(tmp_path.iterdir())
