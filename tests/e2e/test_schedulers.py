"""A scheduler's pace, and what else an optimizer may bring."""

import itertools

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn, optim
from torch.optim import lr_scheduler as schedulers
from torch.optim.optimizer import register_optimizer_step_post_hook

from podring._tracing import DEFAULT_STEPS
from podring._tracing.graph import Variables
from podring._tracing.optimizer import optimizer_recipe
from podring._tracing.schedule import Span
from tests.e2e.results import assert_refused
from tests.importing.steps import save_batch
from tests.tracing import write_trace


def recipe_of(schedule=None, *, said=None, epochs=3, steps=30, make=optim.SGD, change=None):
    model = nn.Linear(2, 2)
    optimizer = make(model.parameters(), lr=0.1)
    scheduler = schedule(optimizer) if schedule else None
    if change:
        change(optimizer)
    variables = Variables(model, lambda tensor: True)
    return optimizer_recipe(optimizer, scheduler, said, Span(epochs, steps, 0, 0), variables)


def lambda_of(function):
    return lambda optimizer: schedulers.LambdaLR(optimizer, function)


def after_a_pause(make):
    return lambda o: schedulers.SequentialLR(o, [schedulers.ConstantLR(o, 0.5, 2), make(o)], [2])


@pytest.mark.parametrize(
    ("schedule", "said", "table"),
    [
        (lambda o: schedulers.OneCycleLR(o, 1, epochs=3, steps_per_epoch=10), None, "rate_curve"),
        (lambda o: schedulers.OneCycleLR(o, 1, total_steps=3), None, "rate_factors"),
        (lambda o: schedulers.OneCycleLR(o, 1, total_steps=30), "epoch", "rate_factors"),
        (after_a_pause(lambda o: schedulers.CyclicLR(o, 0.1, 1)), None, "rate_curve"),
        (lambda o: schedulers.StepLR(o, 2), "batch", "rate_curve"),
        # Recipes for hundreds of epochs, of which the job tries a few.
        (lambda o: schedulers.MultiStepLR(o, [150, 225]), None, "rate_factors"),
        (lambda o: schedulers.CosineAnnealingLR(o, 300), None, "rate_factors"),
        (lambda o: schedulers.ExponentialLR(o, 0.999), None, "rate_factors"),
        (lambda_of(lambda epoch: min(1, (epoch + 1) / 5)), None, "rate_factors"),
        (lambda_of(lambda epoch: 1 - max(0, epoch - 100) / 101), None, "rate_factors"),
    ],
    ids=itertools.count(),
)
def test_the_scheduler_or_the_user_sets_the_pace(schedule, said, table):
    recipe = recipe_of(schedule, said=said)
    (group,) = recipe["optimizer"]["groups"]
    assert group.keys() & {"rate_curve", "rate_factors"} == {table}, recipe


@pytest.mark.parametrize(
    ("schedule", "cause"),
    [
        (lambda_of(lambda step: min(1, step / 500)), "still warming up"),
        (lambda o: schedulers.LinearLR(o, 0.01, total_iters=100), "still warming up"),
        (lambda_of(lambda step: 1 - step / 100_000), "hardly changes"),
        (lambda_of(lambda step: 0.1 if step < 1000 else 1), "hardly changes"),
        (after_a_pause(lambda o: schedulers.CosineAnnealingLR(o, 1407)), "T_max=1407"),
        (lambda o: schedulers.MultiStepLR(o, [32_000, 48_000]), "milestones=32000"),
    ],
    ids=itertools.count(),
)
def test_one_that_plainly_does_not_count_epochs_is_refused(schedule, cause):
    fault = recipe_of(schedule)["schedule_fault"]
    assert cause in fault
    assert "scheduler_step_freq" in fault


def test_a_long_schedule_takes_few_points():
    steps = 100_000
    recipe = recipe_of(lambda o: schedulers.CosineAnnealingLR(o, steps), said="batch", steps=steps)
    points = recipe["optimizer"]["groups"][0]["rate_curve"]["points"]
    assert len(points) < 3500
    drawn = np.interp(range(steps), *zip(*(point.values() for point in points), strict=True))
    exact = (1 + np.cos(np.pi * np.arange(steps) / steps)) / 2
    np.testing.assert_allclose(drawn, exact, rtol=1.1e-6, atol=1.1e-8)


class FromZero(schedulers.LRScheduler):
    def get_lr(self):
        return [0.5 / (1 + self.last_epoch)]


class Decaying(schedulers.StepLR):
    def get_lr(self):
        self.optimizer.param_groups[0]["weight_decay"] = self.last_epoch / 10
        return super().get_lr()


def test_a_scheduler_may_start_from_an_optimizers_rate_of_zero():
    recipe = recipe_of(FromZero, make=lambda parameters, lr: optim.SGD(parameters, 0))
    (group,) = recipe["optimizer"]["groups"]
    rates = group["settings"]["learning_rate"] * np.array(group["rate_factors"])
    assert rates == pytest.approx([0.5, 0.25, 0.5 / 3])


def test_a_scheduler_of_another_setting_is_refused():
    assert "changes weight_decay" in recipe_of(lambda o: Decaying(o, 1))["schedule_fault"]


def take_a_step(optimizer):
    for parameter in optimizer.param_groups[0]["params"]:
        parameter.grad = torch.ones_like(parameter)
    optimizer.step()


def decouple_one_group(optimizer):
    (group,) = optimizer.param_groups
    group["weight_decay"] = 0.1
    optimizer.param_groups.append(group | {"params": [], "decoupled_weight_decay": True})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"change": lambda o: o.register_step_pre_hook(print)}, "step pre-hook"),
        ({"change": lambda o: o.register_step_post_hook(print)}, "step post-hook"),
        ({"change": lambda o: setattr(o, "step", print)}, "step method was replaced"),
        ({"make": optim.Adam, "change": take_a_step}, "state from earlier steps"),
        ({"make": optim.Adam, "change": decouple_one_group}, "decoupled_weight_decay"),
        ({"make": type("Clipped", (optim.SGD,), {})}, "Clipped, a subclass of SGD"),
    ],
)
def test_an_optimizer_that_does_more_is_refused(options, cause):
    assert cause in recipe_of(**options)["optimizer_fault"]


def test_a_global_step_hook_is_refused():
    with register_optimizer_step_post_hook(print):
        assert "global optimizer step post-hook" in recipe_of()["optimizer_fault"]


MODEL = """
import torch

scheduler_step_freq = "batch"

def model_creator(config):
    model = torch.nn.Linear(5, 2)
    for parameter in model.parameters():
        torch.nn.init.zeros_(parameter)
    return model

def optimizer_creator(model, config):
    return torch.optim.SGD(model.parameters(), 0.5)

def scheduler_creator(optimizer, config):
    first = config["first"]
    return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: max(step - first, 0) / 10)
"""


def test_a_model_py_is_followed_for_as_many_steps_as_its_data_makes(train, tmp_path):
    """The rate is 0 until the last three steps, which lie past those of the first tracing."""
    samples, epochs = DEFAULT_STEPS // 10 + 1, 10
    torch.manual_seed(0)
    x, y = torch.randn(samples, 5), torch.arange(samples) % 2
    (tmp_path / "model.py").write_text(MODEL)
    flags = ["--model", tmp_path / "model.py", "--config", f"first={samples * epochs - 4}"]
    flags += ["--data", save_batch(tmp_path / "data.npz", x, y), "--epochs", epochs]
    output = train(*flags, "--batch-size", 1, "--no-shuffle", "--num-executors", 1)

    creators = {}
    exec(MODEL, creators)
    model = creators["model_creator"]({})
    for rate, row in zip((0.05, 0.1, 0.15), range(-3, 0), strict=True):
        model.zero_grad()
        nn.functional.cross_entropy(model(x[row]), y[row]).backward()
        optim.SGD(model.parameters(), rate).step()
    torch.testing.assert_close(load_file(output / "model.safetensors"), dict(model.state_dict()))


def test_a_cycle_that_ends_before_the_job_is_refused(podring, tmp_path):
    model = nn.Linear(5, 2)
    sgd = optim.SGD(model.parameters())
    cycle = schedulers.OneCycleLR(sgd, 0.1, epochs=2, steps_per_epoch=3)
    write_trace(
        tmp_path / "net.json",
        model,
        sample=torch.zeros(5),
        optimizer=sgd,
        scheduler=cycle,
        epochs=2,
    )
    data = save_batch(tmp_path / "data.npz", torch.randn(20, 5), torch.arange(20) % 2)
    result = podring("train", "--model", "net.json", "--data", data, "--epochs=2", "--batch-size=4")
    assert_refused(result, "after each batch and ends after", "the job has 10, 5 in an epoch")
