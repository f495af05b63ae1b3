"""What a trained model hands on to the next job, and what a job's first lines say of it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from tests.e2e.results import assert_refused, metrics, summary, weights_hash
from tests.tracing import write_trace

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning"
)

STORED = Path(__file__).parent / "fixtures/version1-images"
SCALING = ("--normalize", "0.2/0.1")
ADAM = ("--optimizer", "adam", "--lr", 0.003, "--param-group", "*.bias:lr=0.02")


@pytest.fixture(scope="module")
def job(small_data):
    return ("--data", small_data, "--max-steps", 2, "--num-executors", 1)


@pytest.fixture(scope="module")
def first(train, job):
    return train(*job, "--model", "mlp", *SCALING, *ADAM, "--schedule", "cosine")


def test_a_folder_goes_on_with_its_optimizer_and_says_so(podring, train, job, first, tmp_path):
    log = podring("train", *job, "--model", first, "--output", "next", check=True).stderr
    weights = ("--model", "mlp", "--init-weights", first / "model.safetensors")
    assert weights_hash(tmp_path / "next") == weights_hash(train(*job, *weights, *SCALING, *ADAM))
    assert "optimizer adam, lr 0.003, other settings for 1 group\n" in log
    assert "normalization 0.2/0.1; 1 replica; 235146 weights trained and 0 frozen" in log

    replaced = train(*job, "--model", first, "--optimizer", "sgd")
    assert weights_hash(replaced) == weights_hash(train(*job, *weights, *SCALING))


def test_a_folder_of_version_1_has_its_optimizer_in_its_summary(podring, tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "stored")
    record = summary(folder)
    record["spec"]["training"]["optimizer"]["learning_rate"] = 0.125
    (folder / "summary.json").write_text(json.dumps(record))
    np.savez(tmp_path / "data.npz", x_train=np.ones((8, 8, 8), "u1"), y_train=np.arange(8) % 2)
    log = podring("train", "--model", folder, "--data", "data.npz", check=True).stderr
    assert "optimizer sgd, lr 0.125, momentum 0.9" in log


@pytest.mark.parametrize("place", ["alone", "in a folder, without metadata"])
def test_weights_bring_their_normalization(place, podring, train, job, first, tmp_path):
    if place == "alone":
        weights = shutil.copy(first / "model.safetensors", tmp_path / "best.safetensors")
    else:
        weights = shutil.copytree(first, tmp_path / "old") / "model.safetensors"
        save_file(load_file(first / "model.safetensors"), weights)
    still = (*job, "--model", "mlp", "--init-weights", weights, "--lr", 0)
    expected = summary(first)["test_loss"]
    assert summary(train(*still))["test_loss"] == expected
    assert summary(train(*still, "--normalize", "auto"))["test_loss"] != expected
    scoring = ("--model", "mlp", "--weights", weights, "--output", "scores.json")
    podring("evaluate", *job[:2], *scoring, check=True)
    assert json.loads((tmp_path / "scores.json").read_text())["loss"] == pytest.approx(expected)


def test_the_loss_breaks_a_tie_in_accuracy(train, tmp_path):
    """No epoch finds the one positive in a hundred, but each is surer of the rest."""
    x = np.random.default_rng(0).normal(size=(200, 5)).astype("f")
    np.savez(tmp_path / "data.npz", x_train=x, y_train=(np.arange(200) % 100 == 0).astype(int))
    flags = ["--data", tmp_path / "data.npz", "--validation-data", tmp_path / "data.npz"]
    output = train(*flags, "--model", "mlp", "--epochs", 4, "--keep-best", "--patience", 2)
    epochs = [line for line in metrics(output) if line["type"] == "epoch"]
    assert [epoch["validation_accuracy"] for epoch in epochs] == [0.99] * 4
    best = min(epochs, key=lambda epoch: epoch["validation_loss"])
    assert summary(output)["kept_epoch"] == best["epoch"] > 1


def save_as(form, model, file):
    example = torch.randn(4, 5)
    if form == "trace":
        write_trace(file, model, sample=example[0])
    elif form == "pt2":
        free = ({0: torch.export.Dim.AUTO},)
        torch.export.save(torch.export.export(model, (example,), dynamic_shapes=free), file)
    else:
        script = torch.jit.script(model) if form == "script" else torch.jit.trace(model, example)
        script.save(file)
    return file


@pytest.fixture
def rows(tmp_path):
    x = torch.randn(16, 5, generator=torch.Generator().manual_seed(0))
    x[8:] += 10
    np.savez(tmp_path / "data.npz", x_train=x, y_train=np.arange(16) // 8)
    return x


@pytest.mark.parametrize("form", ["trace", "pt2", "jit"])
def test_sync_batch_norm_needs_one_replica(form, podring, rows, tmp_path):
    model = nn.Sequential(nn.SyncBatchNorm(5, momentum=1.0), nn.Linear(5, 2))
    model[1].bias.requires_grad_(False)
    file = save_as(form, model, tmp_path / f"model.{form}")
    flags = ["--data", "data.npz", "--batch-size", 16, "--num-executors", 1]
    assert_refused(podring("train", "--model", file, *flags, "--replicas", 2), "SyncBatchNorm '0'")
    if form != "trace":
        return
    log = podring("train", "--model", file, *flags, "--output", "out", check=True).stderr
    assert "20 weights trained and 2 frozen" in log
    variance = load_file(tmp_path / "out/model.safetensors")["0.running_var"]
    torch.testing.assert_close(variance, rows.var(0))
    assert_refused(podring("train", "--model", "out", *flags, "--replicas", 2), "--replicas 1")


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.steps = nn.Linear(5, 2), 0

    def forward(self, x):
        self.steps += 1
        return self.fc(x if self.steps < 1000 else 2 * x)


class Forgetful(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(5, 2)
        self.register_buffer("mean", torch.zeros(5), persistent=False)

    def forward(self, x):
        if self.training:
            self.mean.lerp_(x.mean(0), 0.5)
        return self.fc(x - self.mean)


def test_a_script_that_counts_steps_is_refused(podring, rows, tmp_path):
    file = save_as("script", Counting(), tmp_path / "model.pt")
    assert_refused(podring("train", "--model", file, "--data", "data.npz"), "assigns to 'steps'")


def test_an_export_whose_state_could_not_be_saved_is_refused(podring, rows, tmp_path):
    file = save_as("pt2", Forgetful(), tmp_path / "model.pt2")
    assert_refused(podring("train", "--model", file, "--data", "data.npz"), "persistent buffer")
