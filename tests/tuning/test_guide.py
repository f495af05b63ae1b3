"""The guide in docs/fine-tuning.md runs as it is written."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from safetensors.torch import load_file
from torchvision.models import resnet18

COLOURS = {"daisy": (230, 230, 200), "rose": (200, 30, 60), "violet": (90, 40, 170)}


def write_photo(stem, colour, number, dice):
    """Each number gives another format and size."""
    suffix = (".jpg", ".png", ".webp")[number % 3]
    pixels = np.clip(dice.normal(colour, 20, (*dice.integers(6, 20, 2), 3)), 0, 255)
    image = Image.fromarray(pixels.astype(np.uint8)).resize(dice.integers(150, 500, 2).tolist())
    Path(stem).parent.mkdir(parents=True, exist_ok=True)
    image.save(stem + suffix)


def write_inputs(dice, photos_per_class):
    for kind, (name, colour) in enumerate(COLOURS.items()):
        for number in range(photos_per_class):
            write_photo(f"flowers/{name}/{number}", colour, number, dice)
        write_photo(f"new/{kind}", colour, kind, dice)
    torch.manual_seed(0)
    torch.save(resnet18().state_dict(), "resnet18.pth", _use_new_zipfile_serialization=False)


def run_guide(root, run):
    """Calls run(*words) for each command. Returns the variables that its Python leaves."""
    Path("examples").symlink_to(root / "examples")
    guide = (root / "docs/fine-tuning.md").read_text().split("\n## ")[1]
    variables = {}
    for language, text in re.findall(r"```(\w*)\n(.*?)```", guide, re.DOTALL):
        if language == "python":
            exec(text, variables)
        for line in text.replace("\\\n", "").splitlines() if language == "sh" else ():
            run(*shlex.split(line)[1:])
    return variables


def test_from_mixed_photos_to_named_predictions_and_onnx(podring, dice, pytestconfig):
    write_inputs(dice, photos_per_class=2)

    def run(*words):
        podring(*words, *([] if words[0] == "export" else ["--executor-memory", "1g"]))

    served = run_guide(pytestconfig.rootpath, run)

    start = torch.load("resnet18.pth")
    head, whole = (load_file(f"runs/{stage}/model.safetensors") for stage in ("head", "whole"))
    for name in start.keys() - {"fc.weight", "fc.bias"}:
        assert torch.equal(head[name], start[name]), name
        assert not torch.equal(whole[name], start[name]), name

    predictions = pd.read_csv("predictions.csv")
    assert [Path(file).name for file in predictions.file] == ["0.jpg", "1.png", "2.webp"]
    assert list(predictions.name) == [list(COLOURS)[index] for index in predictions["class"]]
    probabilities = torch.from_numpy(served["scores"][0]).softmax(0)
    np.testing.assert_allclose(
        predictions.filter(like="probability").iloc[0], probabilities, atol=0.01
    )
