"""A job is refused with a batch size that fits, and what trains can also be scored."""

import re
from pathlib import Path

import numpy as np


def write_images(dice, count, side):
    Path("data").mkdir()
    for split, samples in (("train", count), ("test", 8)):
        np.save(f"data/x_{split}.npy", dice.integers(0, 256, (samples, 3, side, side), np.uint8))
        np.save(f"data/y_{split}.npy", np.arange(samples) % 3)


def test_the_batch_size_in_a_refusal_fits_and_so_does_scoring(podring, dice):
    write_images(dice, 128, 160)
    memory = ("--data", "data", "--executor-memory", "200m")
    job = ("train", *memory, "--model", "resnet20", "--max-steps", 1, "--output", "out")
    refusal = podring(*job, "--batch-size", 128, succeeds=False)
    assert refusal.returncode == 2
    batch = int(re.search(r"--batch-size (\d+) would fit", refusal.stderr)[1])
    assert "would fit" in podring(*job, "--batch-size", batch + 2, succeeds=False).stderr
    podring(*job, "--batch-size", batch)

    predictions = set()
    for executors in (1, 3):
        flags = (*memory, "--model", "out", "--num-executors", executors)
        podring("predict", *flags, "--output", f"{executors}.npy")
        predictions.add(Path(f"{executors}.npy").read_bytes())
    assert len(predictions) == 1
    podring("evaluate", *memory, "--model", "resnet20", "--weights", "out/model.safetensors")


def test_a_model_that_no_batch_size_helps(podring, dice):
    write_images(dice, 8, 160)
    job = ("train", "--data", "data", "--model", "mlp", "--executor-memory", "100m")
    assert "no --batch-size would fit" in podring(*job, succeeds=False).stderr


def test_data_that_would_fit_is_streamed_to_make_room_for_the_model(podring, dice):
    write_images(dice, 8000, 64)  # 94 MiB, of the 136 that the executor has. The model needs 80.
    job = ("train", "--data", "data", "--model", "mlp", "--optimizer", "adam", "--max-steps", 2)
    for size in ("200m", "1g"):
        log = podring(
            *job, "--num-executors", 1, "--executor-memory", size, "--output", size
        ).stderr
        assert ("to leave room for the model" in log) == (size == "200m")
    assert Path("200m/model.safetensors").read_bytes() == Path("1g/model.safetensors").read_bytes()
