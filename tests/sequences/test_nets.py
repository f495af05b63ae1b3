"""Models of sequences run on tuned stages, give PyTorch's gradients, and export."""

import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from torch.nn import functional

from tests.e2e.results import assert_refused, summary
from tests.importing.steps import error_ratios, podring_step, pytorch_step, save_batch
from tests.parity.rounding import FACTOR
from tests.sequences import nets_model

SAMPLES = 13


def batch_for(net):
    dice = np.random.default_rng(0)
    labels = torch.arange(SAMPLES) % nets_model.CLASSES
    if net == "Patches":
        series = dice.normal(size=(SAMPLES, nets_model.STEPS, nets_model.SERIES))
        return torch.tensor(series, dtype=torch.float32), labels
    words = dice.integers(1, nets_model.WORDS, (SAMPLES, nets_model.STEPS))
    kept = np.arange(nets_model.STEPS) < dice.integers(1, nets_model.STEPS + 1, (SAMPLES, 1))
    return torch.tensor(words * kept), labels


def objective(model, x, y):
    output = model(x)
    return output["loss"] if isinstance(output, dict) else functional.cross_entropy(output, y)


@pytest.mark.parametrize("net", nets_model.NETS)
def test_a_step_and_the_export_are_pytorchs(podring, train, monkeypatch, net):
    model = nets_model.model_creator({"net": net})
    x, y = batch_for(net)
    data = save_batch(Path("data.npz").resolve(), x, y)
    source = ("--model", nets_model.__file__, "--config", f"net={net}")
    podring("import", *source, "--data", data, "--output", "m.podring")
    stages = podring("explain", "--model", "m.podring").stdout
    assert ("LSTM" if net == "PackedLayers" else "attention") in stages
    assert "matmul +" not in stages
    assert sum(map(int, re.findall(r"LibTorch, (\d+) call", stages))) <= 8, stages

    theirs = [[pytorch_step(model, objective, x, y, t)] for t in (torch.float32, torch.float64)]
    for isa, flags in (("avx512", ()), ("avx2", ("--executor-cores", 2)), ("portable", ())):
        monkeypatch.setenv("PODRING_MAX_ISA", isa)
        ours = podring_step(train, "m.podring", data, "--normalize", "none", *flags)
        ratios = error_ratios([ours], *theirs)
        assert max(ratios.values()) < FACTOR, (isa, ratios)

    with torch.no_grad():
        expected = model.eval()(x)
    expected = expected["logits"] if isinstance(expected, dict) else expected
    podring("predict", "--model", "m.podring", "--data", data, "--output", "p.npy")
    podring("export", "--model", "m.podring", "--output", "m.onnx")
    session = onnxruntime.InferenceSession("m.onnx")
    (given,) = session.get_inputs()
    served = session.run(None, {given.name: x.numpy()})[0]
    for outputs in (np.load("p.npy"), served):
        np.testing.assert_allclose(outputs.reshape(expected.shape), expected, atol=2e-5)


@pytest.mark.parametrize(
    ("packed", "cause"),
    [
        ("pack(words, lengths, True).data", "reads a packed sequence's data"),
        ("pack(words, [3] * 7, True)", "pass the lengths as a tensor"),
    ],
)
def test_what_a_packed_sequence_cannot_give_is_named(podring, packed, cause):
    Path("model.py").write_text(f"""
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence as pack

class Net(nn.Embedding):
    def forward(self, x):
        words, lengths = super().forward(x), (x != 0).sum(1)
        return {packed}

def model_creator(config):
    return Net(40, 3)
""")
    save_batch("data.npz", *batch_for("PackedLayers"))
    result = podring("train", "--model", "model.py", "--data", "data.npz", succeeds=False)
    assert_refused(result, cause)


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_cross_entropy_over_many_classes_is_pytorchs(podring, train, smoothing):
    torch.manual_seed(0)
    model = torch.nn.Linear(6, 777)
    x, y = 3 * torch.randn(SAMPLES, 6), torch.randint(777, (SAMPLES,))
    y[:4] = model(x)[:4].argmax(1)
    np.savez("data.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    torch.jit.script(model).save("m.pt")

    def objective(model, x, y):
        return functional.cross_entropy(model(x), y, label_smoothing=smoothing)

    flags = ("--normalize", "none", "--label-smoothing", smoothing)
    ours = podring_step(train, "m.pt", "data.npz", *flags)
    theirs = [[pytorch_step(model, objective, x, y, t)] for t in (torch.float32, torch.float64)]
    assert max(error_ratios([ours], *theirs).values()) < FACTOR
    scores = summary(train("--model", "m.pt", "--data", "data.npz", "--lr", 1e-12, *flags))
    assert scores["test_accuracy"] == pytest.approx(4 / SAMPLES)
    assert scores["test_loss"] == pytest.approx(objective(model, x, y).item(), rel=1e-5)
