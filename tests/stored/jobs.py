"""The data and the jobs that every release's fixtures are made from."""

from pathlib import Path

import numpy as np
from PIL import Image

HERE = Path(__file__).parent
CLASS_NAMES = ("cat", "dog")
LABELS = np.arange(16) // 8
PIXELS = (np.arange(16 * 256) ** 2 % 251).astype(np.uint8).reshape(16, 16, 16)
TOKENS = (np.arange(16 * 5) ** 2 % 11 % 9).reshape(16, 5)

# As `data prepare` names them, and their folders.
FORMATS = {"csv": "csv", "tfrecord": "tfr", "packed": "packed", "parquet": "parquet", "npz": "npz"}

DATA = {"zoo": "images", "imported": "images", "tokens": "tokens.npz", "own_loss": "tokens.npz"}
RECIPES = {
    "zoo": ["--model=lenet", "--momentum=0", "--lr=0.1", "--normalize=standard"],
    "imported": ["--model=imported_model.py", "--optimizer=adam", "--lr=0.01", "--flip"],
    "tokens": ["--model=tokens_model.py"],
    "own_loss": ["--model=own_loss_model.py"],
}
MID_JOB_STEP = 6  # Of 12, and within an epoch.


def train_flags(job):
    return ["--data", DATA[job], *RECIPES[job], "--batch-size=4", "--epochs=3", "--replicas=2"]


def write_inputs(folder):
    """The flags name these files, so commands run in this folder."""
    for index, (pixels, label) in enumerate(zip(PIXELS, LABELS, strict=True)):
        path = folder / "images" / CLASS_NAMES[label] / f"{index:02}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
    np.savez(folder / "tokens.npz", x=TOKENS, y=LABELS)
    for model in HERE.glob("*_model.py"):
        (folder / model.name).write_bytes(model.read_bytes())
