"""The guide in docs/fine-tuning.md runs as it is written."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load_file

from examples.playground import FLOWERS, write_flowers
from tests.manual.guide import follow, read

GUIDE = read("docs/fine-tuning.md", end="## Weights files")


def test_from_mixed_photos_to_named_predictions_and_onnx(podring, dice):
    write_flowers(dice, photos_per_class=2)

    def run(*words):
        podring(*words, *([] if words[0] == "export" else ["--executor-memory", "1g"]))

    served = follow(GUIDE, run)

    start = torch.load("resnet18.pth")
    head, whole = (load_file(f"runs/{stage}/model.safetensors") for stage in ("head", "whole"))
    for name in start.keys() - {"fc.weight", "fc.bias"}:
        assert torch.equal(head[name], start[name]), name
        assert not torch.equal(whole[name], start[name]), name

    predictions = pd.read_csv("predictions.csv")
    assert [Path(file).name for file in predictions.file] == ["0.jpg", "1.png", "2.webp"]
    assert list(predictions.name) == [list(FLOWERS)[index] for index in predictions["class"]]
    probabilities = torch.from_numpy(served["scores"][0]).softmax(0)
    np.testing.assert_allclose(
        predictions.filter(like="probability").iloc[0], probabilities, atol=0.01
    )
