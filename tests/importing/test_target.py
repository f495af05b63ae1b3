"""The form in which the tracer gives a loss its target."""

import pytest
import torch
from torch import nn

from podring._tracing import Catalog, Column, Labels, bind, with_targets
from tests.tracing import signature_of

DIGITS = Labels(size=1, whole=True, classes=True, most=9)
REAL = Labels(size=1, least=-1.5, most=2.5)
MASKS = Labels(size=20, whole=True, most=2)


def target_for(model, loss, sample, labels):
    return with_targets("", model, loss, signature_of(model, sample), [labels]).targets[0]


def squared(output, y):
    return (output - y).square().mean()


def flattened(output, y):
    return (output - y.reshape(y.shape[0], -1)).square().mean()


def squeezed(output, y):
    return (output.squeeze(1) - y).abs().mean()


@pytest.mark.parametrize(
    ("inputs", "outputs", "loss", "labels", "expected"),
    [
        (8, 8, nn.MSELoss(), DIGITS, "input"),
        (8, 8, nn.MSELoss(), Labels(size=8), (torch.float32, 8)),
        (8, 8, nn.L1Loss(), Labels(size=8), (torch.float32, 8)),
        (8, 8, squared, Labels(), "input"),
        (7, 7, squared, DIGITS, "input"),  # As many values as the example batch has samples.
        (8, 8, flattened, DIGITS, "input"),
        (8, 8, lambda output, y: -torch.cosine_similarity(output, y).mean(), DIGITS, "input"),
        (8, 8, nn.PoissonNLLLoss(), DIGITS, "input"),
        (8, 8, torch.dist, DIGITS, "input"),
        # The driver then refuses these two labels, which are not of the output's size.
        (8, 3, lambda output, y: -(y * output.log_softmax(1)).sum(), DIGITS, (torch.float32, 3)),
        (8, 8, nn.MSELoss(), Labels.of(torch.rand(4, 1)), (torch.float32, 8)),
        (8, 1, squared, DIGITS, (torch.float32, 1)),
        (1, 1, squeezed, REAL, (torch.float32,)),
        (8, 3, squared, REAL, (torch.float32, 1)),  # As for several quantiles of one number.
        (8, 8, lambda output, y: nn.functional.cross_entropy(output, y), DIGITS, (torch.int64,)),
    ],
)
def test_labels_that_fit_come_before_the_input(inputs, outputs, loss, labels, expected):
    sample = torch.zeros(inputs)
    target = target_for(nn.Linear(inputs, outputs), loss, sample, labels)
    assert ("input" if target is sample else (target.dtype, *target.shape)) == expected


def test_a_loss_may_compare_only_the_end_of_a_forecast():
    def on_the_horizon(output, y):
        return nn.functional.mse_loss(output[:, -4:], y[:, -4:])

    target = target_for(nn.Linear(3, 3), on_the_horizon, torch.zeros(16, 3), Labels(size=12))
    assert target.shape == (4, 3)


def test_a_forward_may_take_a_class_for_each_pixel():
    class Segmenter(nn.Conv2d):
        def forward(self, x, y):
            return nn.functional.cross_entropy(super().forward(x), y)

    model = Segmenter(2, 3, 1)
    sample = bind(
        model, Catalog(Column("input", (2, 4, 5)), labels=(MASKS,)), has_loss=False
    ).sample
    target = target_for(model, None, sample, MASKS)
    assert (target.dtype, *target.shape) == (torch.int64, 4, 5)
