"""The optimizers against torch.optim, on given gradients."""

import numpy as np
import pytest
import torch

from tests.parity.rounding import FACTOR, error_ratio

OPTIMIZERS = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}
SIZE = 16 * 257
STEPS = 25


@pytest.fixture(scope="module")
def problem():
    """Parameters, and gradients that run from zero past Adam's epsilon up to ten."""
    generator = torch.Generator().manual_seed(0)
    magnitudes = torch.logspace(-11, 1, SIZE)
    magnitudes[::97] = 0
    parameters = 0.1 * torch.randn(SIZE, generator=generator)
    return parameters, magnitudes * torch.randn(STEPS, SIZE, generator=generator)


def optimize(problem, dtype, kind, **settings):
    parameters, gradients = (tensor.to(dtype, copy=True) for tensor in problem)
    optimizer = OPTIMIZERS[kind]([parameters], **settings)
    for gradient in gradients:
        parameters.grad = gradient
        optimizer.step()
    return parameters


def ratio_to_pytorch(ours, problem, kind, **settings):
    single = optimize(problem, torch.float32, kind, **settings)
    return error_ratio(ours, single, optimize(problem, torch.float64, kind, **settings))


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("sgd", {"lr": 0.1, "momentum": 0, "weight_decay": 0}),
        ("sgd", {"lr": 0.01, "momentum": 0.9, "weight_decay": 0}),
        ("sgd", {"lr": 0.01, "momentum": 0.9, "weight_decay": 0.05}),
        ("adam", {"lr": 0.001, "weight_decay": 0}),
        ("adam", {"lr": 0.001, "weight_decay": 0.05}),
        ("adamw", {"lr": 0.001, "weight_decay": 0.05}),
    ],
    ids=lambda value: "-".join(map(str, value.values())) if isinstance(value, dict) else value,
)
def test_updates_are_as_accurate_as_pytorchs(
    kind, settings, problem, probe, tmp_path, record_property
):
    files = {role: tmp_path / f"{role}.f32" for role in ("parameters", "gradients", "output")}
    for role, tensor in zip(("parameters", "gradients"), problem, strict=True):
        tensor.numpy().tofile(files[role])
    probe("optimize", optimizer=kind, **{"momentum": 0, **settings}, **files)

    ours = torch.from_numpy(np.fromfile(files["output"], np.float32))
    ratio = ratio_to_pytorch(ours, problem, kind, **settings)
    record_property("worst_error_ratio", ratio)
    assert ratio <= FACTOR


@pytest.mark.parametrize(
    ("kind", "settings", "mistake"),
    [
        ("sgd", {"lr": 0.01, "momentum": 0.9}, {"dampening": 1e-4}),
        ("adam", {"lr": 0.001}, {"eps": 1.01e-8}),
        ("adamw", {"lr": 0.001, "weight_decay": 0.05}, {"weight_decay": 0.051}),
    ],
)
def test_the_check_catches_a_slightly_wrong_constant(kind, settings, mistake, problem):
    planted = optimize(problem, torch.float32, kind, **{**settings, **mistake})
    assert ratio_to_pytorch(planted, problem, kind, **settings) > FACTOR
