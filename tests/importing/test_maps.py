"""Labels that are maps of their images move with them."""

import subprocess

import numpy as np
import pytest
import torch
from torch import nn

from tests.e2e.results import assert_refused, summary
from tests.tracing import write_trace


class Copy(nn.Module):
    """Gives its input in the form of the labels, so only labels that stay behind have a loss."""

    def __init__(self, form):
        super().__init__()
        self.form = form
        self.gain = nn.Parameter(torch.ones(()))

    def forward(self, x):
        return self.form(x * self.gain)


FORMS = {
    "planes": lambda x: x,
    "channels last": lambda x: x.permute(0, 2, 3, 1),
    "twice the size": lambda x: x.repeat_interleave(2, 2).repeat_interleave(2, 3),
    "half the size": lambda x: nn.functional.avg_pool2d(x, 2),
    "keypoints": lambda x: x[:, 0, :3, :2],
}


def job(tmp_path, model, loss, x, y):
    np.savez(tmp_path / "data.npz", x_train=x, y_train=y)
    write_trace(tmp_path / "model.json", model, sample=x[0], target=y[0], loss=loss)
    flags = ("--model", tmp_path / "model.json", "--data", tmp_path / "data.npz", "--lr", 1e-9)
    return (*flags, "--epochs", 1, "--replicas", 2, "--num-executors", 1)


def form_job(tmp_path, form):
    x = torch.randn(16, 2, 6, 8, generator=torch.Generator().manual_seed(0))
    return job(tmp_path, Copy(FORMS[form]), nn.MSELoss(), x, FORMS[form](x))


def test_a_class_for_each_pixel_moves_with_the_image(train, tmp_path):
    y = torch.randint(3, (16, 6, 8), generator=torch.Generator().manual_seed(0))
    x = 30.5 * nn.functional.one_hot(y).permute(0, 3, 1, 2)
    flags = job(tmp_path, Copy(FORMS["planes"]), nn.CrossEntropyLoss(), x, y)
    assert summary(train(*flags, "--flip", "--crop", 5))["train_loss"] < 1e-6


@pytest.mark.parametrize(
    ("form", "crop"), [("channels last", 2), ("twice the size", 2), ("half the size", 0)]
)
def test_a_map_of_numbers_moves_with_the_image(train, tmp_path, form, crop):
    flags = form_job(tmp_path, form)
    assert summary(train(*flags, "--flip", "--crop", crop))["train_loss"] < 1e-10


@pytest.mark.parametrize(("form", "flag"), [("half the size", "--crop=1"), ("keypoints", "--flip")])
def test_labels_that_cannot_move_alike_are_refused(bin_dir, tmp_path, form, flag):
    command = [bin_dir / "podring", "train", *map(str, form_job(tmp_path, form)), flag]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert_refused(result, "images of 6x8", "cannot be moved alike")
