"""PyTorch loads model.safetensors and gets the figures that summary.json reports."""

import json

import pytest
import torch
from safetensors.torch import load_file
from torch.nn.functional import cross_entropy

from benchmarks.dataset import Split, scale
from benchmarks.zoo import ZOO
from tests.support import write_idx_dataset


def check_saved_model(name, output, data):
    split = Split.read(data, "t10k")
    model = ZOO[name](split.shape, split.classes).eval()
    state = load_file(output / "model.safetensors")
    model.load_state_dict(state, strict=True)
    # Loading converts types silently.
    assert all(state[key].dtype == value.dtype for key, value in model.state_dict().items())
    with torch.no_grad():
        logits = torch.cat([model(scale(images)) for images in split.images.split(250)])

    summary = json.loads((output / "summary.json").read_text())
    assert summary["test_samples"] == len(split)
    assert summary["test_loss"] == pytest.approx(cross_entropy(logits, split.labels), rel=1e-5)
    # Rounding may decide a sample whose two best classes are level.
    best, second = logits.topk(2).values.T
    undecided = int((best - second < 1e-5).sum())
    correct = int((logits.argmax(1) == split.labels).sum())
    assert abs(round(summary["test_accuracy"] * len(split)) - correct) <= undecided


def test_lenet_on_the_whole_test_split(train, engine, fashion_mnist):
    output = train(
        *("--data", fashion_mnist, "--engine", engine, "--num-executors", 2, "--max-steps", 300)
    )
    check_saved_model("lenet", output, fashion_mnist)


@pytest.mark.parametrize("name", ["mlp", "cnn", "resnet20"])
def test_the_other_models(name, train, engine, excerpt):
    output = train(
        *("--model", name, "--data", excerpt, "--engine", engine),
        *("--num-executors", 2, "--max-steps", 15),
    )
    check_saved_model(name, output, excerpt)


@pytest.mark.parametrize("name", ZOO)
def test_another_image_size_and_class_count(name, train, engine, tmp_path):
    data = write_idx_dataset(tmp_path, train=100, test=45, shape=(19, 26), classes=7)
    output = train("--model", name, "--data", data, "--engine", engine, "--num-executors", 2)
    check_saved_model(name, output, data)
