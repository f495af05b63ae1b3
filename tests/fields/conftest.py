import subprocess

import numpy as np
import pytest

import podring as package


@pytest.fixture
def podring(bin_dir, tmp_path, monkeypatch):
    """podring(*arguments) runs the program in the test's own folder, and expects success."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PODRING_BIN_DIR", str(bin_dir))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")

    def run(*arguments, succeeds=True):
        command = [bin_dir / "podring", *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert result.returncode == 0 or not succeeds, result.stderr
        return result

    yield run
    package.stop_context()


@pytest.fixture
def dice():
    return np.random.default_rng(0)
