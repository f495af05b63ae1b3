"""What PyTorch lets a model do, and podring must then do alike."""

import copy
import subprocess

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional as f

from podring._tracing import TraceError
from tests.importing.steps import podring_step, pytorch_step, save_batch
from tests.tracing import write_trace

SHAPE = (2, 6, 6)
CLASSES = 3


class Net(nn.Module):
    """A convolution, `middle` and a linear layer, so that programs meet tuned stages."""

    def __init__(self, middle, **parts):
        super().__init__()
        self.conv = nn.Conv2d(2, 4, 3, padding=1)
        self.fc = nn.Linear(4 * 6 * 6, CLASSES)
        self.middle = middle
        for name, part in parts.items():
            buffer = type(part) is torch.Tensor
            self.register_buffer(name, part) if buffer else setattr(self, name, part)

    def forward(self, x):
        return self.fc(self.middle(self, self.conv(x)).flatten(1))


def frozen_shared_and_unused():
    def middle(net, x):
        x = net.twice(net.between(net.twice(net.still.eval()(net.frozen(x))).tanh()))
        return net.norm(net.norm(x).tanh())

    convs = {name: nn.Conv2d(4, 4, 1) for name in ("frozen", "twice", "between", "unused")}
    net = Net(middle, **convs, still=nn.BatchNorm2d(4), norm=nn.BatchNorm2d(4))
    for part in (net.conv, net.frozen, net.between.bias):
        part.requires_grad_(False)
    return net


def writes_through_a_view():
    def middle(net, x):
        corner = x[:, :2]
        y = net.other(x.clone())
        corner.mul_(3)
        y += x
        y[:, 0] = x[:, 1].detach()
        return y

    return Net(middle, other=nn.Conv2d(4, 4, 3, padding=1))


def keeps_its_own_statistics():
    def middle(net, x):
        if net.training:
            with torch.no_grad():
                net.average.lerp_(x.mean((0, 2, 3)), 0.25)
        return net.plain(net.spectral(x - net.average[:, None, None]))

    spectral = nn.utils.parametrizations.spectral_norm(nn.Conv2d(4, 4, 1))
    plain = nn.BatchNorm2d(4, affine=False)
    return Net(middle, average=torch.zeros(4), spectral=spectral, plain=plain)


def mixes_samples_behind_a_zero_weight():
    gate = nn.Parameter(torch.zeros(1))
    return Net(lambda net, x: x + net.gate * x.flip(0).cumsum(0), gate=gate)


def computes_with_the_batch_size():
    def middle(net, x):
        rows = x.reshape(x.shape[0] * 4, 36).softmax(1)
        return rows.view(-1, 144) * (x.shape[0] // 2 / x.shape[0]) + x.flatten(1)

    return Net(middle)


def masks_with_constants():
    def middle(net, x):
        masked = x.masked_fill(net.mask, -torch.inf).softmax(-1)
        picked = x[:, torch.tensor([3, 1, 2, 0])]
        return masked + picked * x[x > 0].mean()

    return Net(middle, mask=torch.ones(6, 6).triu(1).bool())


def branches_around_tuned_stages():
    def middle(net, x):
        left, right = x.chunk(2, dim=1)
        return torch.cat([net.left(left), net.right(right.sin())], 1) * x.cos() + x

    return Net(middle, left=nn.Conv2d(2, 2, 3, padding=1), right=nn.Conv2d(2, 2, 1, groups=2))


def groups_and_averages():
    layers = [nn.Conv2d(4, 8, 3, padding=1, groups=4), nn.AvgPool2d(3, 1, 1)]
    layers += [nn.Conv2d(8, 4, 1, groups=2), nn.AvgPool2d(3, 1, 1, count_include_pad=False)]
    return Net(lambda net, x: net.layers(x), layers=nn.Sequential(*layers))


MODELS = [
    frozen_shared_and_unused,
    writes_through_a_view,
    keeps_its_own_statistics,
    mixes_samples_behind_a_zero_weight,
    computes_with_the_batch_size,
    masks_with_constants,
    branches_around_tuned_stages,
    groups_and_averages,
]


def classify(model, x, y):
    return f.cross_entropy(model(x), y)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def check(train, imported, bin_dir, tmp_path):
    """Compares a step on two cores with PyTorch's, and then the predictions."""

    def run(model, objective, x, y, *, predicts=True, **tracing):
        write_trace(tmp_path / "net.json", model, sample=x[0], **tracing)
        file, data = imported(tmp_path / "net.json"), save_batch(tmp_path / "batch.npz", x, y)
        ours = podring_step(train, file, data, "--executor-cores", 2)
        theirs = pytorch_step(model, objective, x, y, torch.float32)
        torch.testing.assert_close(ours, dict(theirs), rtol=1e-4, atol=3e-3)
        if predicts:
            command = [bin_dir / "podring", "predict", "--model", file, "--data", data]
            command += ["--num-executors", "1"]  # Some of these models mix a batch's samples.
            subprocess.run([*command, "--output", tmp_path / "scores.npy"], check=True, timeout=60)
            expected = copy.deepcopy(model).eval()(x).detach()
            torch.testing.assert_close(torch.tensor(np.load(tmp_path / "scores.npy")), expected)

    return run


def batch(count=11):
    return torch.randn(count, *SHAPE), torch.arange(count) % CLASSES


@pytest.mark.parametrize("make", MODELS)
def test_a_model_behaves_as_in_pytorch(make, check):
    check(make(), classify, *batch())


def test_tokens_reach_an_embedding_unscaled(check):
    model = nn.Sequential(nn.Embedding(200, 4, padding_idx=0), nn.Flatten(), nn.Linear(20, CLASSES))
    check(model, classify, torch.randint(200, (11, 5)), torch.arange(11) % CLASSES)


def test_any_function_can_be_the_loss(check):
    def focal(scores, labels):
        losses = f.cross_entropy(scores, labels, reduction="none")
        return ((1 - (-losses).exp()) ** 2 * losses).mean()

    model = Net(lambda net, x: x.tanh())
    check(model, lambda model, x, y: focal(model(x), y), *batch(), loss=focal)


def test_forward_can_return_the_loss(check):
    class Regressor(Net):
        def forward(self, x, y):
            return f.huber_loss(super().forward(x), y)

    x, y = torch.randn(11, *SHAPE), torch.randn(11, CLASSES)
    model = Regressor(lambda net, x: x.tanh())
    check(model, lambda model, x, y: model(x, y), x, y, target=y[0], predicts=False)


def test_dropout_in_a_program_follows_the_seed(train, imported, tmp_path):
    model = Net(lambda net, x: f.dropout2d(x, 0.5, net.training) + torch.randn_like(x))
    write_trace(tmp_path / "net.json", model, sample=torch.zeros(SHAPE))
    common = ["--model", imported(tmp_path / "net.json"), "--no-shuffle", "--executor-cores", 2]
    common += ["--data", save_batch(tmp_path / "batch.npz", *batch())]
    weights = [
        load_file(train(*common, "--seed", seed) / "model.safetensors")["fc.weight"]
        for seed in (1, 1, 2)
    ]
    assert torch.equal(weights[0], weights[1])
    assert not torch.equal(weights[0], weights[2])


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


@pytest.mark.parametrize(
    ("middle", "cause"),
    [
        (lambda net, x: x if x.sum() > 0 else -x, r"test_semantics.py, line \d+: .* torch.where"),
        (lambda net, x: Reversed.apply(x), "Reversed has a backward of its own"),
    ],
)
def test_what_cannot_be_traced_is_named(middle, cause, tmp_path):
    with pytest.raises(TraceError, match=cause):
        write_trace(tmp_path / "net.json", Net(middle), sample=torch.zeros(SHAPE))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Net(lambda net, x: torch.stack([s.tanh() for s in x])), "only on batches of 7"),
        (lambda: Net(lambda net, x: x.sigmoid().mul_(2)), "backward pass fails"),
        (lambda: Net(lambda net, x: x + net.steps.add_(1), steps=torch.tensor(0)), "'steps'"),
    ],
)
def test_what_cannot_be_honoured_is_refused(make, cause, refusal, tmp_path):
    write_trace(tmp_path / "net.json", make(), sample=torch.zeros(SHAPE))
    assert cause in refusal(tmp_path / "net.json")


class Merging(nn.Linear):
    def train(self, mode=True):
        self.weight.data += 0 if mode else 1
        return super().train(mode)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (nn.BatchNorm1d(200, momentum=None), "momentum=None"),
        (Merging(200, 200), r"eval\(\) changes 'weight'"),
    ],
)
def test_state_that_a_graph_cannot_follow_is_named(model, cause, tmp_path):
    with pytest.raises(TraceError, match=cause):
        write_trace(tmp_path / "net.json", model, sample=torch.zeros(200))
