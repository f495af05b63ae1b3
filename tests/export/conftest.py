import itertools
import subprocess

import pytest

from tests.export.serving import Served
from tests.support import write_idx_dataset
from tests.tracing import write_trace


@pytest.fixture(scope="session")
def new_path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    serial = itertools.count()
    return lambda suffix: folder / f"{next(serial)}{suffix}"


@pytest.fixture(scope="session")
def images(new_path):
    return write_idx_dataset(new_path("-data"), train=64, test=10)


@pytest.fixture(scope="session")
def run(bin_dir):
    """run(program, *arguments, code=0) expects that exit code, and returns the log."""

    def call(program, *arguments, code=0):
        command = [bin_dir / program, *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert result.returncode == code, result.stderr
        return result.stderr

    return call


@pytest.fixture(scope="session")
def imported(run, new_path):
    """imported(model, sample) makes a .podring file with the model's present weights."""

    def call(model, sample):
        trace, saved = new_path(".trace"), new_path(".podring")
        write_trace(trace, model, sample=sample)
        run("podring-executor", "import", trace, "--output", saved)
        return saved

    return call


@pytest.fixture(scope="session")
def export(run, new_path):
    """export(model, *flags) exports a folder or file, checks the result and loads it."""

    def call(model, *flags):
        path = new_path(".onnx")
        return Served(path, run("podring", "export", "--model", model, "--output", path, *flags))

    return call


@pytest.fixture(scope="session")
def refusal(run, new_path):
    """refusal(model, *flags) expects exit code 2 and no file, and returns the one line."""

    def call(model, *flags):
        path = new_path(".onnx")
        log = run("podring", "export", "--model", model, "--output", path, *flags, code=2)
        assert not path.exists()
        (line,) = log.splitlines()
        return line

    return call
