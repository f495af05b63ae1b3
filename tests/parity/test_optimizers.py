"""The optimizers, their groups, schedules and clipping against torch.optim, on given gradients."""

import dataclasses
import functools
import json
from collections.abc import Callable

import numpy as np
import pytest
import torch
from torch.optim import lr_scheduler

from tests.parity.rounding import FACTOR, error_ratio

OPTIMIZERS = {
    "SGD": torch.optim.SGD,
    "ADAM": torch.optim.Adam,
    "ADAMW": torch.optim.AdamW,
    "RMSPROP": torch.optim.RMSprop,
}
SIZE = 2 * 16 * 129
EPOCHS = 5
STEPS_PER_EPOCH = 5
STEPS = EPOCHS * STEPS_PER_EPOCH


@dataclasses.dataclass(eq=False)
class Case:
    """An optimizer in PyTorch's terms, and in podring's what cannot be read off them."""

    kind: str
    settings: dict
    own: dict = dataclasses.field(default_factory=dict)  # Those of the second half's group.
    clip: float = 0
    each_step: Callable | None = None  # Each makes a scheduler.
    each_epoch: Callable | None = None
    schedule: dict = dataclasses.field(default_factory=dict)
    tabulated: bool = False  # Whether podring gets `each_epoch` as tables.


def warm_up(optimizer, steps=10):
    return lr_scheduler.LinearLR(optimizer, start_factor=1 / steps, total_iters=steps - 1)


def one_cycle(optimizer, **settings):
    peaks = [group["lr"] for group in optimizer.param_groups]
    return lr_scheduler.OneCycleLR(optimizer, peaks, **settings)


HEAVY_BALL = {"lr": 0.01, "momentum": 0.9}
CASES = {
    "sgd": Case("SGD", {"lr": 0.1}),
    "momentum": Case("SGD", HEAVY_BALL),
    "momentum-decay": Case("SGD", HEAVY_BALL | {"weight_decay": 0.05}),
    "nesterov": Case("SGD", HEAVY_BALL | {"weight_decay": 0.05, "nesterov": True}),
    "adam": Case("ADAM", {"lr": 0.001}),
    "adam-decay": Case("ADAM", {"lr": 0.001, "weight_decay": 0.05}),
    "adam-betas": Case("ADAM", {"lr": 0.001, "betas": (0.6, 0.95), "eps": 1e-5}),
    "adamw": Case("ADAMW", {"lr": 0.001, "weight_decay": 0.05}),
    "rmsprop": Case("RMSPROP", {"lr": 0.001}),
    "rmsprop-all": Case(
        "RMSPROP", {"lr": 0.001, "alpha": 0.9, "eps": 1e-5, "momentum": 0.8, "weight_decay": 0.05}
    ),
    "sgd-group": Case("SGD", {"lr": 0.1, "weight_decay": 0.05}, HEAVY_BALL | {"weight_decay": 0}),
    "adamw-group": Case("ADAMW", {"lr": 0.001, "weight_decay": 0.5}, {"betas": (0.7, 0.9)}),
    "sgd-clip": Case("SGD", HEAVY_BALL | {"weight_decay": 0.05}, clip=86),
    "adam-clip": Case("ADAM", {"lr": 0.001}, clip=1),
    "rmsprop-clip": Case("RMSPROP", {"lr": 0.001}, clip=1),
    "warm-up": Case("SGD", HEAVY_BALL, each_step=warm_up, schedule={"warmup_epochs": 2}),
    "step": Case(
        "SGD",
        HEAVY_BALL,
        each_epoch=lambda optimizer: lr_scheduler.StepLR(optimizer, 2, 0.3),
        schedule={"kind": "STEP", "step_epochs": 2, "gamma": 0.3},
    ),
    "warm-step": Case(
        "SGD",
        HEAVY_BALL,
        each_step=lambda optimizer: warm_up(optimizer, 8),
        each_epoch=lambda optimizer: lr_scheduler.StepLR(optimizer, 1, 0.5),
        schedule={"kind": "STEP", "step_epochs": 1, "gamma": 0.5, "warmup_epochs": 1.6},
    ),
    "cosine": Case(
        "ADAMW",
        {"lr": 0.001, "weight_decay": 0.5},
        {"lr": 0.003},
        each_step=lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, STEPS),
        schedule={"kind": "COSINE"},
    ),
    "warm-cosine": Case(
        "SGD",
        HEAVY_BALL,
        each_step=lambda optimizer: lr_scheduler.SequentialLR(
            optimizer,
            [warm_up(optimizer), lr_scheduler.CosineAnnealingLR(optimizer, STEPS - 10)],
            milestones=[10],
        ),
        schedule={"kind": "COSINE", "warmup_epochs": 2},
    ),
    "one-cycle": Case(
        "SGD",
        HEAVY_BALL,
        {"lr": 0.03},
        each_step=functools.partial(one_cycle, total_steps=STEPS, cycle_momentum=False),
        schedule={"kind": "ONE_CYCLE"},
    ),
    "warm-one-cycle": Case(
        "SGD",
        HEAVY_BALL,
        each_step=functools.partial(
            one_cycle, total_steps=STEPS, pct_start=1 / EPOCHS, cycle_momentum=False
        ),
        schedule={"kind": "ONE_CYCLE", "warmup_epochs": 1},
    ),
    **{
        f"{kind.lower()}-tables": Case(
            kind,
            {"lr": 0.001},
            {"lr": 0.003},
            each_epoch=functools.partial(one_cycle, total_steps=EPOCHS, pct_start=0.6),
            tabulated=True,
        )
        for kind in ("SGD", "ADAM", "RMSPROP")
    },
}


@pytest.fixture(scope="module")
def problem():
    """Parameters, and gradients that run from zero past Adam's epsilon up to ten."""
    generator = torch.Generator().manual_seed(0)
    magnitudes = torch.logspace(-11, 1, SIZE)
    magnitudes[::97] = 0
    magnitudes = magnitudes[torch.randperm(SIZE, generator=generator)]
    parameters = 0.1 * torch.randn(SIZE, generator=generator)
    return parameters, magnitudes * torch.randn(STEPS, SIZE, generator=generator)


@functools.cache
def optimize(problem, dtype, case):
    """Returns the parameters, and each group's tables of rates and momenta."""
    parameters, gradients = (tensor.to(dtype, copy=True) for tensor in problem)
    halves = parameters.chunk(2)
    groups = [{"params": [halves[0]]}, {"params": [halves[1]], **case.own}]
    optimizer = OPTIMIZERS[case.kind](groups, **case.settings)
    peaks = [group["lr"] for group in groups]
    each_step, each_epoch = (make and make(optimizer) for make in (case.each_step, case.each_epoch))
    tables = [{"rate_factors": [], "momenta": []} for _ in groups]
    for epoch in gradients.split(STEPS_PER_EPOCH):
        for table, group, peak in zip(tables, groups, peaks, strict=True):
            table["rate_factors"].append(group["lr"] / peak)
            table["momenta"].append(group["betas"][0] if "betas" in group else group["momentum"])
        for gradient in epoch:
            halves[0].grad, halves[1].grad = gradient.chunk(2)
            if case.clip:
                torch.nn.utils.clip_grad_norm_(halves, case.clip)
            optimizer.step()
            if each_step:
                each_step.step()
        if each_epoch:
            each_epoch.step()
    return parameters, tables


def ratio_to_pytorch(ours, problem, case):
    single, double = (optimize(problem, dtype, case)[0] for dtype in (torch.float32, torch.float64))
    return error_ratio(ours, single, double)


def training_spec(problem, case):
    def translated(settings):
        names = {"lr": "learning_rate", "eps": "epsilon", "alpha": "beta2"}
        spec = {names.get(key, key): value for key, value in settings.items() if key != "betas"}
        return spec | dict(zip(("beta1", "beta2"), settings.get("betas", ()), strict=False))

    groups = [{"parameters": ["f?rst.*"], "settings": translated(case.own)}]
    if case.tabulated:
        tables = optimize(problem, torch.float64, case)[1]
        groups = [groups[0] | tables[1], {"parameters": ["*"], **tables[0]}]
    return {
        "epochs": EPOCHS,
        "optimizer": {"kind": case.kind, **translated(case.settings), "groups": groups},
        "schedule": case.schedule,
        "max_gradient_norm": case.clip,
    }


@pytest.mark.parametrize("probe", ["auto-avx512", "auto-avx2", "auto-portable"], indirect=True)
@pytest.mark.parametrize("name", CASES)
def test_updates_are_as_accurate_as_pytorchs(name, problem, probe, tmp_path, record_property):
    files = {role: tmp_path / f"{role}.f32" for role in ("parameters", "gradients", "output")}
    for role, tensor in zip(("parameters", "gradients"), problem, strict=True):
        tensor.numpy().tofile(files[role])
    probe("optimize", training=json.dumps(training_spec(problem, CASES[name])), **files)

    ours = torch.from_numpy(np.fromfile(files["output"], np.float32))
    ratio = ratio_to_pytorch(ours, problem, CASES[name])
    record_property("worst_error_ratio", ratio)
    assert ratio <= FACTOR


def test_some_steps_are_clipped_and_others_not(problem):
    norms = problem[1].norm(dim=1)
    assert norms.min() < CASES["sgd-clip"].clip < norms.max()


@pytest.mark.parametrize(
    ("name", "mistake"),
    [
        ("momentum", {"dampening": 1e-4}),
        ("adam", {"eps": 1.01e-8}),
        ("adamw", {"weight_decay": 0.051}),
        ("rmsprop", {"alpha": 0.9901}),
    ],
)
def test_the_check_catches_a_slightly_wrong_constant(name, mistake, problem):
    wrong = dataclasses.replace(CASES[name], settings=CASES[name].settings | mistake)
    planted, _ = optimize(problem, torch.float32, wrong)
    assert ratio_to_pytorch(planted, problem, CASES[name]) > FACTOR
