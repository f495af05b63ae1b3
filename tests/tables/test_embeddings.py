"""A step visits only the rows that it touches, and gives the result of the user's optimizer."""

import math
import signal
import subprocess

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from tests.e2e.results import assert_refused, weights_hash
from tests.importing.steps import error_ratios
from tests.recovery.jobs import send
from tests.tables import rare_ids_model
from tests.tables.rare_ids_model import ROWS, STEPS

MODEL = rare_ids_model.__file__
BATCH = 12
# A thousand steps' rounding errors add up differently on the two sides.
FACTOR = 10


@pytest.fixture(scope="module")
def columns():
    return rare_ids_model.columns(rows=STEPS * BATCH)


@pytest.fixture(scope="module")
def data(columns, tmp_path_factory):
    path = tmp_path_factory.mktemp("ids") / "ids.npz"
    np.savez(path, **columns)
    return path


@pytest.fixture(scope="module")
def adam(bin_dir, data):
    path = data.with_name("adam.podring")
    flags = ["--model", MODEL, "--config", "recipe=adamw", "--data", data, "--output", path]
    subprocess.run([bin_dir / "podring", "import", *flags], check=True, capture_output=True)
    return path


def pytorch_weights(columns, recipe, cosine, clip, dtype):
    model = rare_ids_model.model_creator({"recipe": recipe}).to(dtype)
    made = rare_ids_model.optimizer_creator(model, {"recipe": recipe})
    optimizers = made if isinstance(made, list) else [made]
    for step in range(STEPS):
        *ids, label = (torch.from_numpy(c[step * BATCH :][:BATCH]) for c in columns.values())
        model.zero_grad()
        rare_ids_model.loss_creator({})(model(*ids), label.to(dtype)).backward()
        if clip:
            torch.nn.utils.clip_grad_norm_(model.parameters(), clip)
        for optimizer in optimizers:
            factor = (1 + math.cos(math.pi * step / STEPS)) / 2 if cosine else 1
            optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"] * factor
            optimizer.step()
    return model.state_dict()


@pytest.mark.parametrize(
    ("recipe", "cosine", "clip"),
    [
        ("sgd", True, 0.3),
        ("sparse-sgd", False, None),
        ("momentum", True, 0.3),
        ("decayed-nesterov", False, None),
        ("adagrad", True, 0.3),
        ("sparse-adagrad", False, None),
        ("adam", False, None),
        ("adam", True, 0.3),
        ("decayed-adam", True, None),
        ("adamw", True, 0.3),
        ("sparse-adam", True, None),
    ],
)
def test_a_thousand_steps_follow_pytorch(train, columns, data, recipe, cosine, clip):
    flags = ["--model", MODEL, "--config", f"recipe={recipe}", "--data", data, "--no-shuffle"]
    flags += ["--batch-size", BATCH, "--replicas", 3, "--num-executors", 1]
    flags += ["--schedule", "cosine"] * cosine + ["--clip-norm", clip] * bool(clip)
    ours = load_file(train(*flags) / "model.safetensors")
    single, double = (
        [pytorch_weights(columns, recipe, cosine, clip, dtype)]
        for dtype in (torch.float32, torch.float64)
    )
    assert max(error_ratios([ours], single, double).values()) < FACTOR


def test_the_bytes_ignore_kills_scaling_checkpoints_and_validation(
    podring, train, start, data, adam, tmp_path
):
    recipe = ("--model", adam, "--batch-size", 48, "--replicas", 4, "--schedule", "cosine")
    quiet = train(*recipe, "--data", data, "--epochs", 40, "--num-executors", 1)
    saves = ("--checkpoint-dir", tmp_path / "saves", "--checkpoint-every", 77)
    flags = (*saves, "--validation-data", data, "--transport", "grpc")
    job = start(*flags, epochs=40, recipe=recipe, data=data).training()
    send(job.executors()[0], signal.SIGKILL)
    job.wait_for("epoch 12/")
    for process in (*job.executors(), job.driver):
        send(process, signal.SIGKILL)
    job.driver.wait()
    resumed = start(*flags, epochs=40, executors=2, recipe=recipe, data=data)
    assert "resuming" in resumed.end()
    assert weights_hash(tmp_path / "out") == weights_hash(quiet)


@pytest.mark.parametrize("value", [ROWS, -1])
def test_an_id_out_of_range_names_its_column_row_and_value(podring, columns, adam, value):
    item = columns["item"].copy()
    item[700] = value
    np.savez("bad.npz", **columns | {"item": item})
    result = podring("train", "--model", adam, "--data", "bad.npz", succeeds=False)
    assert result.returncode == 2
    assert all(str(part) in result.stderr.splitlines()[-1] for part in ("'item'", 701, value))


def test_a_model_that_cannot_fit_is_refused_before_its_weights_are_made(podring, data, tmp_path):
    (tmp_path / "huge.py").write_text(
        "import torch\ndef model_creator(config):\n    return torch.nn.Embedding(2**40, 5)\n"
    )
    result = podring("train", "--model", "huge.py", "--data", data, succeeds=False)
    assert_refused(result, "past the limit of", 2**33)
