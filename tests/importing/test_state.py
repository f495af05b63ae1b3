"""State that forward changes, and hooks: as in PyTorch, or refused by name."""

import copy
import random

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from podring._tracing import TraceError
from tests.importing.steps import save_batch
from tests.tracing import write_trace

WIDTH, CLASSES = 4, 3


class Net(nn.Module):
    """`middle` runs in a submodule, where torch.export alone would miss an assignment."""

    class Middle(nn.Module):
        def forward(self, x):
            return self.function(self, x)

    def __init__(self, middle, *, persistent=True, **attributes):
        super().__init__()
        self.first, self.middle = nn.Linear(WIDTH, WIDTH), self.Middle()
        self.last = nn.Linear(WIDTH, CLASSES)
        self.middle.register_buffer("mean", torch.ones(WIDTH), persistent=persistent)
        vars(self.middle).update(attributes, function=middle)

    def forward(self, x):
        return self.last(self.middle(self.first(x)))


def reassigns(self, x):
    scaled = x * self.mean  # Its backward pass needs the value from before the assignment.
    if self.training:
        self.mean = 0.5 * self.mean + 0.5 * x.detach().mean(0)
    return scaled - self.mean


def writes_through_data(self, x):
    if self.training:
        self.mean.data.mul_(0.5)
        self.mean.data = self.mean.data + 0.5 * x.data.mean(0)
    return x - self.mean


def caches_and_logs(self, x):
    if self.ramp is None:
        self.ramp = torch.arange(WIDTH) / WIDTH
    if x.device not in self.ones:
        self.ones[x.device] = torch.ones(WIDTH)
    x = x * self.ones[x.device]
    self.calls += 1
    self.counts["calls"] += 1
    self.last_input = x
    self.sizes.append(x.shape[1])
    self.features["tanh"] = x.tanh()
    return self.features["tanh"] * self.ramp


def trace(model, folder, **recipe):
    write_trace(folder / "net.json", model, sample=torch.zeros(WIDTH), **recipe)
    return folder / "net.json"


@pytest.mark.parametrize("middle", [reassigns, writes_through_data, caches_and_logs])
def test_changing_state_trains_as_in_pytorch_and_tracing_leaves_it(middle, train, tmp_path):
    torch.manual_seed(0)
    model = Net(middle, ramp=None, calls=0, sizes=[], features={}, ones={}, counts={"calls": 0})
    twin, mean, attributes = copy.deepcopy(model), model.middle.mean, dict(vars(model.middle))
    file = trace(model, tmp_path)
    assert model.middle.mean is mean
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=0, atol=0)
    assert vars(model.middle) == attributes
    assert (model.middle.sizes, model.middle.features) == ([], {})

    x, y = torch.randn(18, WIDTH), torch.arange(18) % CLASSES
    sgd = torch.optim.SGD(twin.parameters(), 0.5, momentum=0.9)
    for inputs, labels in zip(x.split(6), y.split(6), strict=True):
        sgd.zero_grad()
        nn.functional.cross_entropy(twin(inputs), labels).backward()
        sgd.step()
    flags = ["--batch-size", 6, "--no-shuffle", "--lr", 0.5, "--num-executors", 1]
    output = train("--model", file, "--data", save_batch(tmp_path / "data.npz", x, y), *flags)
    torch.testing.assert_close(load_file(output / "model.safetensors"), dict(twin.state_dict()))


def counts_steps(self, x):
    self.state += 1
    return x if self.state < 1000 else 2 * x


def remembers_the_first_batch(self, x):
    if self.state is None:
        self.state = x.detach().mean(0)
    return x - self.state


def averages_for_evaluation(self, x):
    if self.training:
        self.mean.lerp_(x.detach().mean(0), 0.5)
    return x if self.training else x - self.mean


def keeps_a_gradient(self, x):
    self.mean = 0.5 * self.mean + x.mean(0)
    return x - self.mean


def grows(self, x):
    self.mean = torch.cat([self.mean, x.detach().mean(0)])
    return x


def hooks_a_tensor(self, x):
    x.register_hook(torch.neg)
    return x


def hooks_a_node(self, x):
    x.grad_fn.register_prehook(lambda gradients: (-gradients[0],))
    return x


@pytest.mark.parametrize(
    ("middle", "options", "cause"),
    [
        (counts_steps, {"state": 0}, "changes 'middle.state' .*register_buffer"),
        (counts_steps, {"state": torch.tensor(0.0)}, "changes 'middle.state'"),
        (remembers_the_first_batch, {"state": None}, "changes 'middle.state'"),
        (reassigns, {"persistent": False}, "changes 'middle.mean' .* persistent"),
        (averages_for_evaluation, {"persistent": False}, "changes 'middle.mean' .* persistent"),
        (keeps_a_gradient, {}, r"'middle.mean' .* detach\(\)"),
        (grows, {}, "'middle.mean', and its shape"),
        (lambda self, x: x if random.random() < 0.999 else -x, {}, "Python's random"),
        (lambda self, x: x * np.random.beta(1, 1), {}, "numpy.random"),
        (lambda self, x: x * self.draw(), {"draw": random.Random(0).random}, "other results"),
        (hooks_a_tensor, {}, r"test_state.py, line \d+: .* register_hook"),
        (hooks_a_node, {}, "AddmmBackward0 has a backward hook"),
    ],
)
def test_what_a_trace_would_drop_is_refused(middle, options, cause, tmp_path):
    model = Net(middle, **options)
    state = copy.copy(options.get("state"))
    with pytest.raises(TraceError, match=cause):
        trace(model, tmp_path)
    assert getattr(model.middle, "state", None) == state
    assert model.middle.mean.tolist() == [1] * WIDTH


def test_weights_that_follow_the_mode_are_refused(tmp_path):
    class Merging(nn.Linear):
        def train(self, mode=True):
            if mode != self.training:
                self.weight.data += -1 if mode else 1
            return super().train(mode)

    with pytest.raises(TraceError, match=r"eval\(\) changes 'weight'"):
        trace(Merging(WIDTH, CLASSES), tmp_path)


@pytest.mark.parametrize(
    ("register", "cause"),
    [
        (lambda net: net.bias.register_post_accumulate_grad_hook, "bias has a post-accumulate"),
        (lambda net: net.register_full_backward_pre_hook, "model has a backward pre-hook"),
        (lambda net: nn.modules.module.register_module_full_backward_hook, "global backward hook"),
    ],
)
def test_a_backward_hook_is_refused(register, cause, tmp_path):
    model = nn.Linear(WIDTH, CLASSES)
    with register(model)(print), pytest.raises(TraceError, match=cause):
        trace(model, tmp_path)


def test_a_trained_tensor_outside_the_state_dict_is_refused(tmp_path):
    model = Net(lambda self, x: x * self.gain, gain=torch.ones(1, requires_grad=True))
    sgd = torch.optim.SGD([*model.parameters(), model.middle.gain])
    with pytest.raises(TraceError, match="outside the model"):
        trace(model, tmp_path, optimizer=sgd)
