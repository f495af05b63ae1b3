"""--freeze does what requires_grad_(False) and eval() do in PyTorch."""

import copy
import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import podring as package
from benchmarks.zoo import ResNet20

pytestmark = pytest.mark.usefixtures("data")

RATE = 0.05
STEPS = ("--data", "data.npz", "--normalize", "none", "--no-shuffle", "--batch-size", 8)
STEPS += ("--lr", RATE, "--momentum", 0.9, "--weight-decay", 0.01)
ALONE = ("--num-executors", 1)


def pretrained(model):
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.running_mean.normal_(std=0.1)
            module.running_var.uniform_(0.5, 2)
    return model


def resnet():
    torch.manual_seed(0)
    model = pretrained(ResNet20((3, 12, 12), 3))
    torch.save(model.state_dict(), "w.pth")
    return model


def after_an_epoch(model, frozen, data):
    model = copy.deepcopy(model).train()
    for name in frozen:
        model.get_submodule(name).requires_grad_(False).eval()
    optimizer = torch.optim.SGD(model.parameters(), RATE, momentum=0.9, weight_decay=0.01)
    x, y = map(torch.from_numpy, data)
    for batch in zip(x.split(8), y.split(8), strict=True):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(batch[0]), batch[1]).backward()
        optimizer.step()
    return model


def assert_trained_like(ours, start, frozen, data):
    theirs = after_an_epoch(start, frozen, data).state_dict()
    torch.testing.assert_close(dict(ours), dict(theirs), atol=2e-3, rtol=0)
    for name, before in start.state_dict().items():
        is_frozen = any(name.startswith(f"{module}.") for module in frozen)
        assert torch.equal(ours[name], before) == is_frozen, name


BODY = ["conv1", "bn1", "layer1", "layer2", "layer3"]


@pytest.mark.parametrize("engine", ["auto", "torch"])
@pytest.mark.parametrize(
    ("patterns", "frozen"),
    [
        ("*,!fc", BODY),
        ("conv1.*, bn1.weight, bn1.bias, layer?, !layer3", BODY[:-1]),
        ("layer2,fc", ["layer2", "fc"]),
        ("layer1.1.bn1,layer3.0.conv2", ["layer1.1.bn1", "layer3.0.conv2"]),
    ],
)
def test_a_model_of_the_zoo(podring, data, engine, patterns, frozen):
    model = resnet()
    flags = ("--model", "resnet20", "--init-weights", "w.pth", "--engine", engine)
    podring("train", *STEPS, *ALONE, *flags, "--freeze", patterns, "--output", "out")
    assert_trained_like(load_file("out/model.safetensors"), model, frozen, data)


def test_an_output_is_not_frozen(podring, data):
    model = resnet()
    flags = ("--model", "resnet20", "--init-weights", "w.pth", "--freeze", "!fc")
    podring("train", *STEPS, *ALONE, *flags, "--output", "first")
    model.load_state_dict(load_file("first/model.safetensors"))
    for frozen in ([], ["conv1", "bn1"]):
        flags = [word for name in frozen for word in ("--freeze", name)]
        podring("train", *STEPS, *ALONE, "--model", "first", *flags, "--output", "o", "--overwrite")
        assert_trained_like(load_file("o/model.safetensors"), model, frozen, data)


class Gated(nn.Module):
    """It has a norm that runs twice, a write to a slice, and a call on weights alone."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True))
        self.gate = nn.Linear(4, 2)
        self.head = nn.Linear(4, 3)

    def forward(self, x):
        features = (self.stem(x) + self.stem(x.flip(3))).mean((2, 3))
        gated = features.clone()
        gated[:, :2] = features @ self.gate.weight.t() + self.gate.bias
        return self.head(gated)


def test_the_keyword_on_a_traced_module(data):
    torch.manual_seed(0)
    model = pretrained(Gated())
    start = copy.deepcopy(model)
    package.init_context(num_nodes=1)
    optimizer = torch.optim.SGD(model.parameters(), RATE, momentum=0.9, weight_decay=0.01)
    estimator = package.Estimator.from_torch(
        model=model, optimizer=optimizer, loss=nn.CrossEntropyLoss()
    )
    estimator.fit(data, batch_size=8, shuffle=False, freeze=["stem"])
    assert_trained_like(model.state_dict(), start, ["stem"], data)


def test_it_resumes_only_as_it_began_and_keeps_no_moments_of_frozen_weights(podring):
    def run(name, epochs, *flags, succeeds=True):
        job = ("train", *STEPS, "--model", "resnet20", "--replicas", 2, "--epochs", epochs)
        places = ("--checkpoint-dir", name, "--output", f"{name}{epochs}")
        return podring(*job, *places, *flags, succeeds=succeeds).stderr

    run("frozen", 1, "--freeze", "!fc")
    assert "--freeze was" in run("frozen", 2, succeeds=False)
    assert "resuming from step 2" in run("frozen", 2, "--freeze", "!fc", *ALONE)
    run("unbroken", 2, "--freeze", "!fc")
    weights = Path("unbroken2/model.safetensors").read_bytes()
    assert Path("frozen2/model.safetensors").read_bytes() == weights
    assert max(file.stat().st_size for file in Path("frozen").iterdir()) < 1.2 * len(weights)
    assert json.loads(Path("frozen2/summary.json").read_text())["spec"]["training"]["freeze"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--freeze", "conv1,layr2"], "'layr2' matches nothing in the model; give a module"),
        (["--freeze", "*,!head"], "'head' matches nothing"),
        (["--freeze", "layer"], "such as 'layer1'"),
        (["--freeze", "*"], "leaves nothing to train; add an exception, as in '*,!fc'"),
        (["--freeze", "fc", "--param-group", "fc.*:lr=1"], "matches no trained parameter"),
        (["--new-head"], "--init-weights"),
    ],
)
def test_a_mistake_is_refused(podring, flags, cause):
    result = podring("train", *STEPS, "--model", "resnet20", *flags, succeeds=False)
    assert result.returncode == 2
    assert cause in result.stderr
