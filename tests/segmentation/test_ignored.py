"""The ignored value in masks, and the loss and the figures that follow from it."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from sklearn.metrics import jaccard_score
from torch.nn import functional

from examples.playground import VOID
from tests.e2e.results import assert_refused
from tests.segmentation.shapes import arrays

MODEL = """
from torch import nn

def model_creator(config):
    return nn.Conv2d(3, config.get("classes", 3), 1)
"""
OWN_LOSS = """
def loss_creator(config):
    return nn.CrossEntropyLoss(ignore_index=0)
"""
TRAIN = ("train", "--data", "d.npz", "--model", "model.py", "--normalize", "0/1", "--output", "m")


def write(x, y, model=MODEL):
    Path("model.py").write_text(model)
    np.savez("d.npz", x_train=x, y_train=y, x_test=x, y_test=y)


def outputs_for(x):
    weights = load_file("m/model.safetensors")
    return functional.conv2d(torch.tensor(x) / 255, weights["weight"], weights["bias"])


def figures():
    summary = json.loads(Path("m/summary.json").read_text())
    return summary, [one["iou"] for one in summary["test_classes"]]


@pytest.mark.parametrize(
    ("model", "flags", "settings"),
    [
        (
            MODEL,
            "--loss cross-entropy --ignore-index 0 --class-weights 1,2,4 --label-smoothing 0.1",
            {"ignore_index": 0, "weight": torch.tensor([1.0, 2, 4]), "label_smoothing": 0.1},
        ),
        (MODEL + OWN_LOSS, "", {"ignore_index": 0}),
    ],
    ids=["flags", "own"],
)
def test_the_loss_and_the_iou_leave_it_out(podring, dice, model, flags, settings):
    x, y = arrays(dice, 12)
    y[:4] = VOID  # One replica's whole slice of the first batch.
    ignored = settings["ignore_index"]
    y[y == VOID] = ignored
    write(x, y, model)
    podring(*TRAIN, *flags.split(), "--batch-size", 8, "--no-shuffle", "--lr", 1, "--epochs", 8)

    summary, ours = figures()
    outputs = outputs_for(x)
    loss = functional.cross_entropy(outputs, torch.tensor(y).long(), **settings)
    assert summary["test_loss"] == pytest.approx(loss.item(), rel=1e-5)
    truth, predicted = y[y != ignored], outputs.argmax(1).numpy()[y != ignored]
    each = jaccard_score(truth, predicted, labels=range(3), average=None, zero_division=0)
    assert ours == pytest.approx(each)
    assert summary["test_metrics"]["iou"] == pytest.approx(each[np.unique(truth)].mean())
    if flags:
        evaluate = ("evaluate", "--model", "m", "--data", "d.npz", "--ignore-index", 1)
        assert_refused(podring(*evaluate, succeeds=False), "another --ignore-index", "model.py")


def test_one_channel_gives_a_mask_of_two_classes(podring, dice):
    x, y = arrays(dice, 11)
    write(x, (y == 1).astype("u1"))
    podring(*TRAIN, "--config", "classes=1", "--loss", "bce-with-logits", "--lr", 4, "--epochs", 20)
    podring("predict", "--model", "m", "--data", "d.npz", "--output", "masks")
    masks = np.stack([Image.open(f"masks/{number:02}.png") for number in range(11)])
    np.testing.assert_array_equal(masks, outputs_for(x)[:, 0] > 0)
    assert 0 < masks.mean() < 1
    assert figures()[1] == pytest.approx(jaccard_score((y == 1).flat, masks.flat, average=None))


def test_a_value_that_is_no_class_is_refused(podring, dice):
    x, y = arrays(dice, 4)
    write(x, np.where(y == VOID, 9, y))
    assert_refused(podring(*TRAIN, succeeds=False), "3 classes", "--ignore-index 9")
