"""Two fits of one epoch are one fit of two."""

import copy
import os
import subprocess
import sys

import pytest
import torch
from torch import nn, optim
from torch.optim import lr_scheduler

from podring import Estimator, init_context
from tests.python.example import ROOT, script_variables
from tests.python.live import assert_same


class Recommender(nn.Module):
    def __init__(self):
        super().__init__()
        self.users = nn.Embedding(5000, 8)
        self.body = nn.Sequential(
            nn.Linear(12, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.2), nn.Linear(16, 3)
        )

    def forward(self, user, x):
        return self.body(torch.cat([self.users(user), x], 1))


OPTIMIZERS = {
    "sgd": lambda p: optim.SGD(p, 0.05, momentum=0.9, nesterov=True),
    "adam": lambda p: optim.Adam(p, 0.01),
    "adamw": lambda p: optim.AdamW(p, 0.01),
    "rmsprop": lambda p: optim.RMSprop(p, 0.003, momentum=0.5),
    "adagrad": lambda p: optim.Adagrad(p, 0.05, lr_decay=0.01, initial_accumulator_value=0.1),
}
SCHEDULERS = {
    "none": None,
    "step": lambda optimizer, _: lr_scheduler.StepLR(optimizer, 1, 0.7),
    "cosine": lambda optimizer, _: lr_scheduler.CosineAnnealingLR(optimizer, 6),
    "one cycle": lambda optimizer, _: lr_scheduler.OneCycleLR(
        optimizer, 0.02, total_steps=40, cycle_momentum=False
    ),
}


def samples():
    generator = torch.Generator().manual_seed(1)
    user = torch.randint(0, 5000, (200,), generator=generator)
    return user, torch.randn(200, 4, generator=generator), user % 3


def new_estimator(optimizer, scheduler="none", seed=0):
    torch.manual_seed(seed)
    model = Recommender()
    return Estimator.from_torch(
        model=model,
        optimizer=OPTIMIZERS[optimizer](model.parameters()),
        loss=nn.CrossEntropyLoss(),
        scheduler_creator=SCHEDULERS[scheduler],
    )


@pytest.mark.parametrize(
    ("optimizer", "scheduler"),
    [*((name, "none") for name in OPTIMIZERS), *(("adam", name) for name in list(SCHEDULERS)[1:])],
)
def test_fits_add_up_with_or_without_a_file_between(optimizer, scheduler, tmp_path):
    init_context("local", num_nodes=2, cores=1)
    whole, parts = new_estimator(optimizer, scheduler), new_estimator(optimizer, scheduler)
    figures = whole.fit(samples(), epochs=3, seed=7)
    assert parts.fit(samples(), seed=7) == figures[:1]
    loaded = new_estimator(optimizer, scheduler, seed=1)
    loaded.load(parts.save(tmp_path / "saved"))
    for estimator in (parts, loaded):
        assert estimator.fit(samples()) + estimator.fit(samples()) == figures[1:]
        assert_same(estimator.get_model(), whole.get_model())


@pytest.mark.parametrize(
    "options", [{"warmup_epochs": 1}, {"schedule": "step", "step_epochs": 1, "gamma": 0.5}]
)
def test_a_schedule_that_does_not_span_the_fit_goes_on(options):
    whole, parts = new_estimator("adam"), new_estimator("adam")
    whole.fit(samples(), epochs=3, **options)
    for _ in range(3):
        parts.fit(samples(), **options)
    assert_same(parts.get_model(), whole.get_model())


def test_a_new_schedule_counts_from_its_own_start(tmp_path):
    estimator, halving = new_estimator("adam"), {"schedule": "step", "step_epochs": 1, "gamma": 0.5}
    estimator.fit(samples(), epochs=3)
    rates = [estimator.fit(samples(), **halving)[0]["lr"] for _ in range(2)]
    loaded = new_estimator("adam")
    loaded.load(estimator.save(tmp_path / "saved"))
    assert [*rates, loaded.fit(samples(), **halving)[0]["lr"]] == [0.01, 0.005, 0.0025]


NEXT_DAY = """
import sys
from tests.python.test_continuing import new_estimator, samples

estimator = new_estimator("adam", "step", seed=1)
estimator.load(sys.argv[1])
estimator.fit(samples())
estimator.save(sys.argv[1])
"""


def test_a_new_process_goes_on_from_the_file(bin_dir, tmp_path):
    whole, parts = new_estimator("adam", "step"), new_estimator("adam", "step")
    whole.fit(samples(), epochs=2, seed=7)
    parts.fit(samples(), seed=7)
    command = [sys.executable, "-c", NEXT_DAY, parts.save(tmp_path / "saved")]
    subprocess.run(command, cwd=ROOT, env=os.environ | script_variables(bin_dir), check=True)
    parts.load(tmp_path / "saved")
    assert_same(parts.get_model(), whole.get_model())


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_the_optimizer_is_left_as_pytorch_leaves_it_and_taken_as_pytorch_has_it(name):
    torch.manual_seed(0)
    x, y = torch.randn(40, 4), torch.randn(40, 2)
    model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))
    twin = copy.deepcopy(model)
    own, twins = (OPTIMIZERS[name](each.parameters()) for each in (model, twin))

    def epoch_in_pytorch(module, optimizer):
        for inputs, targets in zip(x.split(8), y.split(8), strict=True):
            optimizer.zero_grad()
            nn.functional.mse_loss(module(inputs), targets).backward()
            optimizer.step()

    estimator = Estimator.from_torch(model=model, optimizer=own, loss=nn.MSELoss())
    for _ in range(2):
        estimator.fit((x, y), batch_size=8, shuffle=False)
        epoch_in_pytorch(model, own)
    estimator.fit((x, y), batch_size=8, shuffle=False)
    for _ in range(5):
        epoch_in_pytorch(twin, twins)
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
    torch.testing.assert_close(own.state_dict()["state"], twins.state_dict()["state"])
