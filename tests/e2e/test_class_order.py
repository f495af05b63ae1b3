"""Folders named 0 to 10, which torchvision counts in the order 0, 1, 10, 2."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.datasets import ImageFolder

from tests.e2e.results import assert_refused


def write_folders(folder, names):
    """Each class has one image, with a bright pixel of its own."""
    for place, name in enumerate(names):
        (folder / str(name)).mkdir(parents=True)
        pixels = 255 * (np.arange(16) == place).astype(np.uint8).reshape(4, 4)
        Image.fromarray(pixels).save(folder / str(name) / "0.png")
    return folder


def write_perfect_model(path, folder):
    """As training on torchvision's labels would leave it."""
    dataset = ImageFolder(folder)
    linear = torch.nn.Linear(16, len(dataset.classes), bias=False)
    for image, label in dataset:
        linear.weight.data[label] = torch.tensor(np.asarray(image)[..., 0].flatten() / 255)
    model = torch.nn.Sequential(torch.nn.Flatten(), linear)
    torch.export.save(torch.export.export(model, (torch.zeros(2, 1, 4, 4),)), path)


def accuracy(result):
    assert result.returncode == 0, result.stderr
    [line] = [line for line in result.stdout.splitlines() if line.startswith("accuracy")]
    return float(line.split()[1])


@pytest.mark.parametrize("names", [range(11), range(1, 4)], ids=str)
def test_a_model_from_elsewhere_needs_the_order_said(podring, tmp_path, names):
    write_perfect_model(tmp_path / "m.pt2", write_folders(tmp_path / "d", names))
    command = ("evaluate", "--model", "m.pt2", "--data", "d")
    assert_refused(podring(*command), "--class-order text", "torchvision")
    assert accuracy(podring(*command, "--class-order", "text")) == 1


@pytest.mark.parametrize("flags", [(), ("--class-order", "text")], ids=("number", "text"))
def test_a_model_of_podring_remembers_its_order(podring, train, tmp_path, flags):
    data = write_folders(tmp_path / "d", range(11))
    trained = train("--data", data, "--model=mlp", "--optimizer=adam", "--epochs=60", *flags)
    further = train("--data", data, "--model", trained, "--lr=1e-9")
    for model in (trained, further):
        assert accuracy(podring("evaluate", "--model", model, "--data", data)) == 1
