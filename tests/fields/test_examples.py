"""examples/bert and examples/recommender, on data made here."""

import ast
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import torch
from safetensors.torch import load_file

from tests.e2e.results import summary
from tests.python.example import ROOT, script_variables

BERT = ROOT / "examples/bert/model.py"


def test_bert_trains_unwrapped(podring, dice):
    """A sentence's class is whether its first word is in the upper half of the vocabulary."""
    mask = (np.arange(12) < dice.integers(3, 13, (512, 1))).astype(np.int64)
    inputs = {"input_ids": dice.integers(1, 21, mask.shape) * mask, "attention_mask": mask}
    np.savez("data.npz", **inputs, labels=(labels := (inputs["input_ids"][:, 0] > 10) * 1))
    config = {"vocab_size": 21, "hidden_size": 32, "lr": 0.002}
    flags = [word for item in config.items() for word in ("--config", "{}={}".format(*item))]
    podring("train", "--model", BERT, *flags, "--data", "data.npz", "--epochs", 4, "--output", "o")
    assert [field["name"] for field in summary(Path("o"))["schema"]["inputs"]] == list(inputs)

    model = runpy.run_path(str(BERT))["model_creator"](config).eval()
    model.load_state_dict(load_file("o/model.safetensors"))
    with torch.no_grad():
        expected = model(**{name: torch.from_numpy(x) for name, x in inputs.items()}).logits.numpy()
    assert (expected.argmax(1) == labels).mean() > 0.95
    np.savez("new.npz", **inputs)
    podring("predict", "--model", "o", "--data", "new.npz", "--output", "p.npy")
    np.testing.assert_allclose(np.load("p.npy"), expected, atol=1e-4)
    podring("export", "--model", "o", "--output", "m.onnx")
    served = onnxruntime.InferenceSession("m.onnx").run(["logits"], inputs)[0]
    np.testing.assert_allclose(served, expected, atol=1e-4)


def test_the_recommender_learns_from_a_loader(bin_dir, tmp_path, dice):
    """Users like the items of their own parity."""
    user, item = dice.integers(0, 30, (2, 6000))
    rating = np.where(user % 2 == item % 2, 5, 2)
    pd.DataFrame({"user": user, "item": item, "rating": rating}).to_csv(tmp_path / "r.csv")
    command = [sys.executable, ROOT / "examples/recommender/train.py", "--ratings", "r.csv"]
    environment = os.environ | script_variables(bin_dir)
    result = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr
    figures = ast.literal_eval(re.search(r"Evaluated: (.*)", result.stdout)[1])
    assert min(figures[name] for name in ("Accuracy", "Precision", "Recall")) > 0.95
