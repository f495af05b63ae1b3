"""These tests run in .env-ecosystem, and pytest collects them only if it is given this folder."""

import os
import sys
from pathlib import Path

import pytest

import podring

# The libraries read these when they are imported.
os.environ |= {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "JAVA_HOME": str(Path(sys.prefix, "lib/jvm")),
    "PYSPARK_PYTHON": sys.executable,
    "SPARK_LOCAL_IP": "127.0.0.1",
    "TF_CPP_MIN_LOG_LEVEL": "2",
}


@pytest.fixture(autouse=True)
def _context(bin_dir, monkeypatch):
    monkeypatch.setenv("PODRING_BIN_DIR", str(bin_dir))
    yield
    podring.stop_context()
