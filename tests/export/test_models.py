"""Whole models predict in ONNX Runtime what they predict in PyTorch."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import nn

from benchmarks.nets import NETS
from benchmarks.zoo import ZOO
from tests.e2e.datasets import random_samples, write_npy
from tests.export.serving import assert_close, assert_predicts_as
from tests.tracing import write_trace


def with_weights(model, folder):
    model.load_state_dict(load_file(folder / "model.safetensors"))
    return model


def pixels(*dims):
    return torch.randint(256, (5, *dims), generator=torch.Generator().manual_seed(0)).float()


@pytest.mark.parametrize("name", ZOO)
def test_the_zoo(name, train, images, export):
    folder = train("--model", name, "--data", images)
    model = with_weights(ZOO[name]((1, 28, 28), 10), folder)
    served = export(folder)
    assert served.input.shape == ["batch", 1, 28, 28]
    assert served.output.shape == ["batch", 10]
    assert "float32 [batch, 1, 28, 28], normalized as (x / 255 - 0.5) / 0.5" in served.log
    assert_predicts_as(served, model, pixels(1, 28, 28) / 127.5 - 1)


@pytest.mark.parametrize("name", NETS)
def test_imported_nets(name, imported, export):
    torch.manual_seed(0)
    model = NETS[name]((3, 16, 16), 10)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1  # So that one batch gives it statistics that fit.
    samples = torch.randn(16, 3, 16, 16)
    model(samples)
    assert_predicts_as(export(imported(model, samples[0])), model, samples)


@pytest.mark.parametrize("flat", [False, True])
def test_a_trained_import_takes_raw_input(flat, train, run, export, tmp_path):
    values, labels = random_samples(40, (3, 8, 8))
    data = write_npy(tmp_path / "data", values, labels)
    write_npy(data, values[:7], labels[:7], "test")
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(192, 8), nn.GELU(), nn.Dropout(), nn.Linear(8, 4))
    model = model if flat else NETS["medley"]((3, 8, 8), 4)
    raw = torch.tensor(values[:7]).float()
    mean, std = torch.tensor([[0.2, 0.4, 0.6], [0.5, 0.3, 0.1]])[..., None, None]
    normalized = (raw / 255 - mean) / std
    if flat:
        raw, normalized = raw.flatten(1), normalized.flatten(1)
    write_trace(tmp_path / "trace.json", model, sample=raw[0])
    scaling = ["--normalize", "0.2,0.4,0.6/0.5,0.3,0.1"]
    folder = train("--model", tmp_path / "trace.json", "--data", data, *scaling)
    run("podring", "predict", "--model", folder, "--data", data, "--output", tmp_path / "p.npy")

    plain = export(folder)
    assert_predicts_as(plain, with_weights(model, folder), normalized)
    stated = {"divisor": 255, "mean": [0.2, 0.4, 0.6], "std": [0.5, 0.3, 0.1]}
    assert json.loads(plain.metadata["normalization"]) == stated
    served = export(folder, "--raw-input")
    assert "the dataset's values as they are, from 0 to 255" in served.log
    assert "normalization" not in served.metadata
    assert_close(served(raw), np.load(tmp_path / "p.npy"))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(20, 6, padding_idx=0)
        self.gru = nn.GRU(6, 3, batch_first=True, bidirectional=True)
        self.output = nn.Linear(6, 20, bias=False)
        self.output.weight = self.embedding.weight

    def forward(self, tokens):
        return self.output(self.gru(self.embedding(tokens))[0] * (tokens != 0)[..., None])


def test_a_token_model_takes_integers(imported, export):
    torch.manual_seed(0)
    model, tokens = Tagger(), torch.randint(20, (9, 3))
    served = export(imported(model, tokens[0]))
    assert "int64 [batch, 3]" in served.log
    assert served.output.shape == ["batch", 3, 20]
    assert_predicts_as(served, model, tokens)


def test_class_names_are_in_the_metadata(train, export, tmp_path):
    names = ["007", 'a "b"', "größe"]
    for name in names:
        (tmp_path / name).mkdir()
        Image.new("L", (4, 2)).save(tmp_path / name / "0.png")
    served = export(train("--model", "mlp", "--data", tmp_path))
    assert json.loads(served.metadata["class_names"]) == names
    assert served.input.shape == ["batch", 1, 2, 4]
