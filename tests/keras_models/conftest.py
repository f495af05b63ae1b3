import os

import pytest

import podring

os.environ.setdefault("KERAS_BACKEND", "torch")


@pytest.fixture(autouse=True)
def _context(bin_dir, monkeypatch):
    monkeypatch.setenv("PODRING_BIN_DIR", str(bin_dir))
    yield
    podring.stop_context()
