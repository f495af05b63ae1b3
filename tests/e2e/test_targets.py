"""Labels that fit the output are the target, whatever form the model comes in."""

import json
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from podring import Estimator, init_context, stop_context
from tests.e2e.datasets import inspected
from tests.e2e.results import assert_refused, summary
from tests.tracing import write_trace

PRICES = torch.linspace(-1, 1, 16)[:, None] + 0.01
LABELS = 0.5 - 2 * PRICES
QUICK = ("--epochs", 1, "--num-executors", 1, "--no-ui")


def mse(output, target):
    return pytest.approx(nn.functional.mse_loss(output, target).item(), rel=1e-4)


def line(folder):
    weights = load_file(folder / "model.safetensors")
    return PRICES * weights["weight"] + weights["bias"]


@pytest.fixture
def prices(tmp_path):
    rows = "".join(f"{x:.9g},{y:.9g}\n" for x, y in torch.cat([PRICES, LABELS], 1).tolist())
    (tmp_path / "prices.csv").write_text("price,label\n" + rows)
    return tmp_path / "prices.csv"


@pytest.mark.parametrize("loss", ["nn.MSELoss()", "lambda out, y: ((out - y) ** 2).mean()"])
def test_a_model_file_with_as_many_outputs_as_inputs(podring, prices, tmp_path, monkeypatch, loss):
    monkeypatch.setenv("PODRING_PYTHON", sys.executable)
    (tmp_path / "model.py").write_text(
        "from torch import nn\n"
        "def model_creator(config): return nn.Linear(1, 1)\n"
        f"def loss_creator(config): return {loss}\n"
    )
    flags = ("--model", "model.py", "--data", prices, "--test-data", prices, "--output", "out")
    log = podring("train", *flags, *QUICK, check=True).stderr
    assert summary(tmp_path / "out")["test_loss"] == mse(line(tmp_path / "out"), LABELS)
    assert "the target is the label, as 1 number" in log


@pytest.mark.parametrize("form", ["pt2", "script"])
def test_a_forecaster_in_a_file(podring, tmp_path, form):
    model, x, y = nn.Linear(96, 96), torch.randn(8, 96), torch.randn(8, 96)
    np.savez(tmp_path / "series.npz", x_train=x, y_train=y)
    if form == "pt2":
        program = torch.export.export(model, (x,), dynamic_shapes=({0: torch.export.Dim.AUTO},))
        torch.export.save(program, tmp_path / "model.pt2")
    else:
        torch.jit.trace(model, x).save(tmp_path / "model.script")
    flags = ("--model", f"model.{form}", "--data", "series.npz", "--loss", "mse")
    log = podring("evaluate", *flags, "--output", "scores.json", check=True).stderr
    assert json.loads((tmp_path / "scores.json").read_text())["loss"] == mse(model(x), y)
    assert "the target is the label, as 96 numbers" in log


def test_a_folder_keeps_the_input_as_its_target_only_if_that_was_asked_for(
    podring, prices, tmp_path
):
    np.save(tmp_path / "lone.npy", PRICES)
    write_trace(tmp_path / "line.json", nn.Linear(1, 1), sample=PRICES[0])
    flags = ("--model", "line.json", "--loss", "mse", *QUICK)
    log = podring("train", *flags, "--data", "lone.npy", "--output", "unasked", check=True).stderr
    assert "the target is the input, since no label fits" in log
    podring("train", *flags, "--data", prices, "--target", "input", "--output", "asked", check=True)
    for folder, target in (("unasked", LABELS), ("asked", PRICES)):
        podring("evaluate", "--model", folder, "--data", prices, "--output", f"{folder}.json")
        loss = json.loads((tmp_path / f"{folder}.json").read_text())["loss"]
        assert loss == mse(line(tmp_path / folder), target)


def test_a_loss_that_was_traced_on_the_input_does_not_pass_over_labels(podring, prices, tmp_path):
    sample = PRICES[0]
    write_trace(
        tmp_path / "line.json", nn.Linear(1, 1), sample=sample, target=sample, loss=nn.L1Loss()
    )
    result = podring("train", "--model", "line.json", "--data", prices, *QUICK)
    assert_refused(result, "the labels of", "fit too", "--target input")


def test_labels_with_their_channels_last_follow_their_images(podring, tmp_path):
    model, x, y = nn.Conv2d(3, 3, 1), torch.randn(4, 3, 5, 6), torch.randn(4, 3, 5, 6)
    np.savez(tmp_path / "d.npz", x_train=x.permute(0, 2, 3, 1), y_train=y.permute(0, 2, 3, 1))
    write_trace(tmp_path / "model.json", model, sample=x[0])
    flags = ("--model", "model.json", "--data", "d.npz", "--loss", "mse", "--target", "numbers")
    podring("evaluate", *flags, "--output", "scores.json", check=True)
    assert json.loads((tmp_path / "scores.json").read_text())["loss"] == mse(model(x), y)


def test_inspect_describes_real_labels(podring, prices):
    figures = inspected(podring("data", "inspect", prices))
    assert figures["labels"] == ["1", "number"]
    assert float(figures["mean label"][0]) == pytest.approx(LABELS.mean().item(), rel=1e-4)


@pytest.fixture
def context(bin_dir, monkeypatch):
    monkeypatch.setenv("PODRING_BIN_DIR", str(bin_dir))
    init_context("local", cores=1)
    yield
    stop_context()


def test_python_takes_real_labels_from_a_file(context, prices):
    model = nn.Linear(1, 1)
    estimator = Estimator.from_torch(model=model, loss=nn.MSELoss())
    before = mse(model(PRICES), LABELS)
    assert estimator.fit(prices, batch_size=16)[0]["train_loss"] == before
    assert estimator.evaluate(prices, target="input")["val_loss"] == mse(model(PRICES), PRICES)


def test_python_ignores_samples_of_class_minus_100(context):
    model, x, y = nn.Linear(3, 4), torch.randn(6, 3), torch.tensor([-100, -100, 1, 3, -100, 0])
    scores = Estimator.from_torch(model=model, loss=nn.CrossEntropyLoss()).evaluate((x, y))
    assert scores["val_loss"] == pytest.approx(nn.functional.cross_entropy(model(x), y).item())
