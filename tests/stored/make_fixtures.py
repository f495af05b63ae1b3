"""Stores one of everything: python -m tests.stored.make_fixtures BIN_DIR FOLDER

Set KERAS_BACKEND=torch. The `podring` package that it imports must be of the same release as
the programs.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
import torch

from podring import Estimator, init_context, stop_context
from tests.stored import imported_model, jobs


def podring(*arguments):
    subprocess.run(
        [Path(os.environ["PODRING_BIN_DIR"], "podring"), *map(str, arguments)], check=True
    )


def store_job(job, folder):
    flags = jobs.train_flags(job)
    podring("train", *flags, "--output", job)
    for name in ("report.html", "events.out.tfevents.podring"):  # Only other programs read these.
        Path(job, name).unlink()
    shutil.copytree(job, folder / "output")
    predictions = folder / "predictions.npy"
    podring("predict", "--model", job, "--data", jobs.DATA[job], "--output", predictions)
    checkpoints = folder / "checkpoints"
    podring("train", *flags, "--max-steps", jobs.MID_JOB_STEP, "--checkpoint-dir", checkpoints)


def store_estimator(folder):
    init_context("local", num_nodes=2, cores=1)
    estimator = Estimator.from_torch(
        model=imported_model.model_creator, loss=torch.nn.CrossEntropyLoss()
    )
    estimator.fit("images", epochs=2, batch_size=4, normalize="standard")
    estimator.save(folder / "estimator.pt")
    np.save(folder / "predictions.npy", estimator.predict("images"))
    stop_context()


def store_keras(folder):
    """After one epoch, with what the model predicts then and after a second."""
    init_context("local", num_nodes=2, cores=1)
    model = keras.Sequential([keras.Input((5,)), keras.layers.Dense(1, "sigmoid")])
    model.compile("adam", "binary_crossentropy")
    estimator = Estimator.from_keras(model)
    folder.mkdir()
    predictions = []
    for epoch in range(2):
        estimator.fit(jobs.FLOATS, batch_size=4)
        predictions.append(estimator.predict(jobs.FLOATS[0]))
        if epoch == 0:
            estimator.save(folder / "model.keras")
    np.save(folder / "predictions.npy", predictions)
    stop_context()


def main():
    bin_dir, folder = (Path(argument).resolve() for argument in sys.argv[1:])
    os.environ["PODRING_BIN_DIR"] = str(bin_dir)
    os.environ["PODRING_MAX_ISA"] = "portable"  # So that the checkpoints resume on any CPU.
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        jobs.write_inputs(Path(scratch))
        for job in jobs.RECIPES:
            store_job(job, folder / job)
        formats = ",".join(jobs.FORMATS)
        prepared = folder / "prepared"
        podring("data", "prepare", "--input=images", "--format", formats, "--output", prepared)
        store_estimator(folder / "estimator")
        store_keras(folder / "keras")


if __name__ == "__main__":
    main()
