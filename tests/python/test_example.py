"""examples/orca on this machine. tests/k8s/test_python.py runs it on the cluster."""

import runpy

import pytest
import torch
from torchvision import datasets

from tests.python.example import EXAMPLE, SAMPLES, evaluated


def test_it_learns_and_pytorch_agrees_with_its_figures(local_example, fashion_slice):
    assert local_example.log.count("Trained: ") == 4
    assert "Warning" not in local_example.log
    figures = evaluated(local_example.log)
    assert figures["num_samples"] == SAMPLES["t10k"]
    assert figures["Accuracy"] > 0.6

    model = runpy.run_path(str(EXAMPLE / "model.py"))["model_creator"]({})
    model.load_state_dict(torch.load(local_example.saved)["models"][0])
    test = datasets.FashionMNIST(fashion_slice, train=False)
    with torch.no_grad():
        scores = model(test.data[:, None] / 127.5 - 1)
    loss = torch.nn.functional.cross_entropy(scores, test.targets)
    assert figures["val_loss"] == pytest.approx(float(loss), rel=1e-4)
    right = (scores.argmax(1) == test.targets).sum()
    assert figures["Accuracy"] * SAMPLES["t10k"] == pytest.approx(int(right), abs=1)
