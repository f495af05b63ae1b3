import functools
import itertools
import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.recovery.jobs import LONG, RECIPE, outcome, write_data, write_recommender

ROOT = Path(__file__).resolve().parent.parent


def pytest_configure():
    """Under nohup or in the background, jobs would inherit a deafness to what tests send them."""
    for number, handler in (
        (signal.SIGHUP, signal.SIG_DFL),
        (signal.SIGINT, signal.default_int_handler),
    ):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share costly fixtures go to one worker: a file's, and all on a cluster."""
    for item in items:
        on_cluster = "cluster" in item.fixturenames or item.path.parent.name == "cluster"
        group = "cluster" if on_cluster else f"{item.path.parent.name}.{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="session")
def bin_dir():
    """The folder that holds the programs under test."""
    folder = Path(os.environ.get("PODRING_BIN_DIR", ROOT / "build/bin")).resolve()
    if not (folder / "podring").is_file():
        pytest.fail(f"{folder} has no podring; run `make test` or set PODRING_BIN_DIR")
    return folder


@pytest.fixture(scope="session")
def fashion_mnist():
    """The folder of the real dataset. Without it a test fails: a skip would pass unnoticed."""
    if chosen := os.environ.get("PODRING_FASHION_MNIST"):
        candidates = [Path(chosen)]
    else:
        candidates = [Path("/usr/share/datasets/fashion-mnist"), ROOT / "datasets/fashion-mnist"]
    for folder in candidates:
        if folder.is_dir():
            return folder.resolve()
    pytest.fail(
        f"Fashion-MNIST is not in {' or '.join(map(str, candidates))}; "
        "run `make test` or set PODRING_FASHION_MNIST"
    )


@pytest.fixture(scope="session")
def train(bin_dir, tmp_path_factory):
    """train(*flags) runs `podring train`, expects success and returns its fresh output folder."""
    parent = tmp_path_factory.mktemp("outputs")
    serial = itertools.count()

    def run(*flags):
        output = parent / str(next(serial))
        command = [str(word) for word in (bin_dir / "podring", "train", *flags, "--output", output)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=600)
        assert result.returncode == 0, f"{' '.join(command)}\n{result.stderr}"
        return output

    return run


@pytest.fixture(scope="session")
def recipe_data(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("recipe"))


@pytest.fixture(scope="session")
def quiet(train, recipe_data):
    """quiet(epochs) is the outcome of the recovery tests' recipe if nothing happens."""
    return functools.cache(
        lambda epochs: outcome(train("--data", recipe_data, *RECIPE, "--epochs", epochs))
    )


@pytest.fixture(scope="session", params=["images", "recommender"])
def chaos(request, bin_dir, train, quiet, recipe_data, tmp_path_factory):
    """The recipe and the data of a job for many kills, and its outcome without any."""
    if request.param == "images":
        return RECIPE, recipe_data, quiet(LONG)
    recipe, data = write_recommender(tmp_path_factory.mktemp("recommender"), bin_dir)
    return recipe, data, outcome(train("--data", data, *recipe, "--epochs", LONG))
