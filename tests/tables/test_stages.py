"""Recommenders' layers run on tuned stages, and give PyTorch's gradients at every batch size."""

import numpy as np
import onnxruntime
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from tests.e2e.results import weights_hash
from tests.importing.steps import RATE, error_ratios
from tests.parity.rounding import FACTOR
from tests.tables import recommender_model

ROWS = 1500


@pytest.fixture(scope="module")
def columns():
    dice = np.random.default_rng(0)
    return {
        "dense": dice.normal(size=(ROWS, 7)).astype(np.float32),
        "ids": dice.integers(0, 50, (ROWS, 4)),
        "label": dice.integers(0, 2, ROWS).astype(np.float32),
    }


def pytorch_step(net, columns, batch, dtype):
    model = recommender_model.model_creator({"net": net}).to(dtype)
    dense, ids, label = (torch.from_numpy(values[:batch]) for values in columns.values())
    nn.BCEWithLogitsLoss()(model(dense.to(dtype), ids), label.to(dtype)).backward()
    torch.optim.SGD(model.parameters(), RATE).step()
    return model.state_dict()


@pytest.mark.parametrize("net", recommender_model.NETS)
def test_a_step_is_pytorchs(podring, train, columns, monkeypatch, net):
    np.savez("data.npz", **columns)
    source = ("--model", recommender_model.__file__, "--config", f"net={net}")
    podring("import", *source, "--data", "data.npz", "--output", "m.podring")
    flags = ("--model", "m.podring", "--data", "data.npz")
    assert "LibTorch" not in podring("explain", *flags).stdout
    flags += ("--no-shuffle", "--max-steps", 1, "--lr", RATE, "--momentum", 0, "--replicas", 2)
    for batch, isa in ((3, "avx2"), (38, "portable"), (ROWS - 3, "avx2"), (ROWS, "avx512")):
        monkeypatch.setenv("PODRING_MAX_ISA", isa)
        output = train(*flags, "--batch-size", batch, "--num-executors", 1)
        theirs = ([pytorch_step(net, columns, batch, t)] for t in (torch.float32, torch.float64))
        ratios = error_ratios([load_file(output / "model.safetensors")], *theirs)
        assert max(ratios.values()) < FACTOR, (batch, ratios)
    apart = train(*flags, "--batch-size", ROWS, "--num-executors", 2)
    assert weights_hash(apart) == weights_hash(output)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_a_bag_with_padding_predicts_and_exports(podring, columns, mode):
    bag = nn.EmbeddingBag(50, 3, mode=mode, padding_idx=7)
    ids = np.vstack([columns["ids"][:99], [[7, 7, 7, 7]]])
    np.savez("data.npz", x=ids)
    batch = ({0: torch.export.Dim.AUTO},)
    torch.export.save(torch.export.export(bag, (torch.tensor(ids),), dynamic_shapes=batch), "m.pt2")
    podring("predict", "--model", "m.pt2", "--data", "data.npz", "--output", "p.npy")
    podring("import", "--model", "m.pt2", "--output", "m.podring")
    podring("export", "--model", "m.podring", "--output", "m.onnx")
    (served,) = onnxruntime.InferenceSession("m.onnx").run(None, {"input": ids})
    for outputs in (np.load("p.npy"), served):
        np.testing.assert_allclose(outputs, bag(torch.tensor(ids)).detach(), atol=1e-6)
