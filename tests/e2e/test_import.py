"""`podring import` writes a file that trains as its source does, and needs no Python."""

import os
import sys

import pytest

from tests.e2e.datasets import random_samples, write_npy
from tests.e2e.results import assert_refused, snapshot, weights_hash

WITH_PYTHON = os.environ | {"PODRING_PYTHON": sys.executable}
MODEL_PY = """
import torch
from torch import nn

def model_creator(config):
    return nn.Sequential(nn.Flatten(), nn.Linear(36, config["hidden"]), nn.LazyLinear(4))

def optimizer_creator(model, config):
    return torch.optim.Adam(model.parameters(), lr=0.02)

def scheduler_creator(optimizer, config):
    return torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

def loss_creator(config):
    return nn.MultiMarginLoss()
"""


@pytest.fixture
def run(podring, tmp_path):
    write_npy(tmp_path / "data", *random_samples(40))
    (tmp_path / "model.py").write_text(MODEL_PY)

    def succeed(*words, python="/bin/false"):
        result = podring(*words, env=os.environ | {"PODRING_PYTHON": python})
        assert result.returncode == 0, result.stderr

    return succeed


def test_the_file_trains_as_the_model_py_does(run, podring, tmp_path):
    job = ("--data", "data", "--epochs", 3, "--seed", 7)
    source = ("--model", "model.py", "--config", "hidden=5")
    run("import", *source, *job, "--output", "m.podring", python=sys.executable)
    run("train", *source, *job, "--output", "traced", python=sys.executable)
    run("train", "--model", "m.podring", *job, "--output", "imported")
    assert weights_hash(tmp_path / "imported") == weights_hash(tmp_path / "traced")
    longer = podring("train", "--model", "m.podring", "--data", "data", "--epochs", 4)
    assert_refused(longer, "m.podring", "import it again with --epochs 4")


def test_an_output_folder_becomes_one_file(run, podring, tmp_path):
    run("train", "--model", "mlp", "--data", "data", "--normalize", "standard", "--output", "out")
    command = ("import", "--model", "out", "--output", "m.podring")
    assert_refused(podring(*command, "--target", "input"), "no loss that takes this --target")
    run(*command)
    for model in ("out", "m.podring"):
        run("predict", "--model", model, "--data", "data", "--output", f"{model}.csv")
    assert (tmp_path / "m.podring.csv").read_text() == (tmp_path / "out.csv").read_text()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--model lenet --output m.podring", "needs no import"),
        ("--model model.py --output m.podring", "pass --shape"),
        ("--model model.py --shape 36 --config hidden=5 --output m.podring", "--data or --target"),
        ("--model model.py --shape 36 --output new/", "names a folder"),
        ("--model model.py --shape 36 --output notes.txt", "--overwrite"),
        ("--model model.py --shape 36 --output model.py --overwrite", "model.py"),
    ],
)
def test_a_refusal_changes_no_file(run, podring, tmp_path, flags, cause):
    (tmp_path / "notes.txt").write_text("mine")
    before = snapshot(tmp_path)
    assert_refused(podring("import", *flags.split(), env=WITH_PYTHON), cause)
    assert snapshot(tmp_path) == before
