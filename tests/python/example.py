"""examples/orca on a slice of Fashion-MNIST. pyproject.toml loads this as a plugin."""

import ast
import gzip
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support import idx_bytes

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "examples/orca"
SAMPLES = {"train": 2000, "t10k": 500}
TRAINING = ("--epochs", "4", "--lr", "0.03")


def script_variables(bin_dir):
    """What a user has who installed the package."""
    return {
        "PYTHONPATH": str(ROOT / "python"),
        "PODRING_PYTHON": sys.executable,
        "PODRING_BIN_DIR": str(bin_dir),
    }


def evaluated(log):
    return ast.literal_eval(re.search(r"Evaluated: (.*)", log)[1])


@pytest.fixture(scope="session")
def fashion_slice(fashion_mnist, tmp_path_factory):
    """The first samples of each split, where torchvision looks for them."""
    folder = tmp_path_factory.mktemp("slice")
    raw = folder / "FashionMNIST/raw"
    raw.mkdir(parents=True)
    for split, count in SAMPLES.items():
        for kind, shape in (("images-idx3", (count, 28, 28)), ("labels-idx1", (count,))):
            name = f"{split}-{kind}-ubyte"
            with gzip.open(fashion_mnist / f"{name}.gz") as file:
                file.seek(4 + 4 * len(shape))
                values = np.frombuffer(file.read(np.prod(shape)), np.uint8)
            (raw / name).write_bytes(idx_bytes(values.reshape(shape)))
    return folder


@pytest.fixture(scope="session")
def local_example(bin_dir, fashion_slice, tmp_path_factory):
    """The `log` and the `saved` file of a run on two local executors."""
    saved = tmp_path_factory.mktemp("example") / "lenet.pt"
    command = [bin_dir / "podring", "submit", "--master", "local[*]", "--num-executors", "2"]
    command += [EXAMPLE / "train.py", "--data_dir", fashion_slice, "--model_path", saved, *TRAINING]
    environment = os.environ | script_variables(bin_dir)
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return SimpleNamespace(log=result.stdout + result.stderr, saved=saved)
