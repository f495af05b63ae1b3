"""What cannot be exported is explained in one line, and no file is lost."""

import shutil

import pytest
import torch
from torch import nn

from tests.export.cases import Using

FIX = "; load model.safetensors in PyTorch and use torch.onnx.export"


def write_through_a_view(x):
    y = x * 2
    y[:, 0] += 1
    return y


@pytest.fixture(scope="module")
def trained(train, images):
    return train("--model", "mlp", "--data", images)


@pytest.mark.parametrize(
    ("function", "op", "cause"),
    [
        (torch.lgamma, "lgamma", "does not translate this operation"),
        (write_through_a_view, "add_.Tensor", "then read through another view"),
        (lambda x: nn.functional.dropout(x, training=True), "dropout", "random even in evaluation"),
        (lambda x: nn.AdaptiveMaxPool1d(2, True)(x)[1].float(), "adaptive_max_pool1d", "is used"),
    ],
)
def test_an_operation_without_an_onnx_form(function, op, cause, imported, refusal):
    model = nn.Sequential(nn.Linear(4, 4))
    model.add_module("odd", Using(None, lambda _, x: function(x)))
    line = refusal(imported(model, torch.zeros(4)))
    assert f"odd (aten::{op})" in line
    assert line.endswith(cause + FIX)


def test_raw_input_needs_a_trained_model(imported, refusal):
    line = refusal(imported(nn.Linear(4, 2), torch.zeros(4)), "--raw-input")
    assert "--raw-input needs the normalization that training chose" in line


def test_what_is_no_trained_model(trained, refusal, tmp_path):
    assert "absent" in refusal(tmp_path / "absent")
    assert "has no model.podring" in refusal(tmp_path)
    assert "is not a .podring file" in refusal(trained / "model.safetensors")


@pytest.mark.parametrize("name", ["model.podring", "model.safetensors"])
def test_a_truncated_file(name, trained, refusal, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "copy")
    (folder / name).write_bytes((trained / name).read_bytes()[:-9])
    assert name in refusal(folder)


def test_an_earlier_output_is_replaced_only_when_asked(trained, run, tmp_path):
    output = tmp_path / "model.onnx"
    output.write_text("earlier")
    command = ["podring", "export", "--output", output, "--model"]
    assert "pass --overwrite" in run(*command, trained, code=2)
    run(*command, tmp_path / "absent", "--overwrite", code=2)
    assert output.read_text() == "earlier"
    run(*command, trained, "--overwrite")
    assert b"fc1.weight" in output.read_bytes()
    assert list(tmp_path.iterdir()) == [output]
    for folder, cause in ((tmp_path, "is a folder"), (trained, "own input")):
        assert cause in run("podring", "export", "--model", trained, "--output", folder, code=2)
