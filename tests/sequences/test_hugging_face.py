"""A BERT and causal language models follow PyTorch, and ignore the number of executors."""

import numpy as np
import onnxruntime
import pytest
import torch
from safetensors.torch import load_file

from tests.e2e.results import weights_hash
from tests.importing.steps import error_ratios
from tests.parity.rounding import FACTOR
from tests.sequences import hugging_face_model

BATCH, STEPS, TOKENS = 9, 4, 40


def write_data(net):
    dice = np.random.default_rng(0)
    mask = (np.arange(TOKENS) < dice.integers(2, TOKENS + 1, (BATCH * STEPS, 1))).astype(np.int64)
    ids = dice.integers(1, hugging_face_model.WORDS, mask.shape) * mask
    labels = ids[:, 0] % 2 if net == "bert" else np.where(mask, ids, -100)
    columns = {"input_ids": ids, "attention_mask": mask, "labels": labels}
    np.savez("data.npz", **columns)
    return columns


def imported(podring, net, dropout):
    source = ("--model", hugging_face_model.__file__, "--config", f"net={net}")
    source += ("--config", f"dropout={dropout}")
    podring("import", *source, "--data", "data.npz", "--output", "m.podring")
    return "--model", "m.podring", "--data", "data.npz", "--batch-size", BATCH, "--replicas", 3


def pytorch_states(net, columns, dtype):
    model = hugging_face_model.model_creator({"net": net, "dropout": 0}).to(dtype)
    optimizer = hugging_face_model.optimizer_creator(model, {})
    states = []
    for first in range(0, BATCH * STEPS, BATCH):
        optimizer.zero_grad()
        batch = {name: torch.from_numpy(x[first : first + BATCH]) for name, x in columns.items()}
        model(**batch).loss.backward()
        optimizer.step()
        states.append({key: value.clone() for key, value in model.state_dict().items()})
    return states


@pytest.mark.parametrize("net", ["bert", "llama"])
def test_each_step_follows_pytorch(podring, train, net):
    columns = write_data(net)
    job = (*imported(podring, net, dropout=0), "--no-shuffle", "--num-executors", 1)
    outputs = [train(*job, "--max-steps", steps + 1) for steps in range(STEPS)]
    ours = [load_file(output / "model.safetensors") for output in outputs]
    ratios = error_ratios(
        ours, *(pytorch_states(net, columns, t) for t in (torch.float32, torch.float64))
    )
    assert {key: ratio for key, ratio in ratios.items() if ratio > FACTOR} == {}

    model = hugging_face_model.model_creator({"net": net, "dropout": 0}).eval()
    model.load_state_dict(ours[-1])
    del columns["labels"]
    with torch.no_grad():
        expected = model(**{name: torch.from_numpy(x) for name, x in columns.items()}).logits
    podring("export", "--model", outputs[-1], "--output", "m.onnx")
    served = onnxruntime.InferenceSession("m.onnx").run(["logits"], columns)[0]
    np.testing.assert_allclose(served, expected, atol=1e-4)


@pytest.mark.parametrize("net", ["bert", "gpt2"])
def test_dropout_gives_the_same_bytes_on_any_executors(podring, train, net):
    write_data(net)
    job = imported(podring, net, dropout=0.1)
    stages = podring("explain", "--model", "m.podring").stdout
    assert stages.count(" attention ") == 2
    assert net == "bert" or "cross-entropy" in stages
    one, three = (train(*job, "--num-executors", count) for count in (1, 3))
    assert weights_hash(one) == weights_hash(three)
    reference = load_file(
        train(*job, "--num-executors", 1, "--engine", "torch") / "model.safetensors"
    )
    for name, values in load_file(one / "model.safetensors").items():
        np.testing.assert_allclose(values, reference[name], atol=2e-5, err_msg=name)
