"""The README and the general guides run as they are written.

The guide to each kind of data is tested beside that kind, as in tests/tables/test_guide.py.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest

from examples.playground import write_clicks
from tests.e2e.results import summary
from tests.manual.guide import ROOT, follow, read


@pytest.fixture
def datasets(podring, fashion_mnist):
    Path("datasets").mkdir()
    Path("datasets/fashion-mnist").symlink_to(fashion_mnist)


def test_the_readme_in_a_playground(podring, monkeypatch):
    make = [sys.executable, ROOT / "examples/playground.py", "playground"]
    subprocess.run(make, check=True)
    monkeypatch.chdir("playground")
    follow(read("README.md", "Each kind of data", "## Speed"), podring)
    assert summary(Path("runs/fashion"))["test_accuracy"] > 0.8
    assert summary(Path("runs/table"))["train_loss"] < 0.1
    assert summary(Path("runs/forecast"))["train_loss"] < 10
    assert summary(Path("runs/photos"))["schema"]["class_names"] == ["daisy", "rose", "violet"]


@pytest.mark.usefixtures("datasets")
def test_a_first_run(podring):
    served = follow(read("docs/first-run.md", "## From images"), podring)
    assert summary(Path("runs/cnn"))["test_accuracy"] == pytest.approx(0.89, abs=0.02)
    expected = pd.read_csv("classes.csv")["class"][:5]
    assert list(served["scores"].argmax(1)) == list(expected)


@pytest.mark.usefixtures("datasets")
def test_your_own_model(podring, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "model", raising=False)
    served = follow(read("docs/models.md"), podring)
    del sys.modules["model"]
    session = onnxruntime.InferenceSession("mine.onnx")
    (scores,) = session.run(None, {"input": served["pixels"].numpy()})
    np.testing.assert_allclose(scores, served["scores"].detach(), atol=1e-4)
    assert summary(Path("runs/imported"))["test_accuracy"] > 0.8


@pytest.mark.usefixtures("datasets")
def test_keras(podring):
    import keras

    served = follow(read("docs/keras.md", end="### On a cluster"), podring)
    assert served["probabilities"].shape == (5, 1)
    assert served["history"]["loss"][-1] < served["history"]["loss"][0]
    assert summary(Path("runs/keras"))["test_accuracy"] > 0.8
    assert keras.saving.load_model("mnist.keras").output_shape == (None, 10)


def test_the_daily_loop(podring, dice):
    write_clicks(dice)
    made = follow(read("docs/daily.md", end="## MLflow"), podring)
    assert made["later"].get_state_dict()["epoch"] == 2
    (scores,) = onnxruntime.InferenceSession("notebook.onnx").run(
        None, {"input": made["x"].numpy()}
    )
    np.testing.assert_allclose(scores, made["later"].predict(made["x"]), atol=1e-4)
    assert made["study"].best_value < 0.3
    assert summary(Path("runs/tuesday"))["train_loss"] < 0.1
