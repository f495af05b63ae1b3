"""The data and the jobs that every release's fixtures are made from."""

from pathlib import Path

import numpy as np
from PIL import Image

HERE = Path(__file__).parent
CLASS_NAMES = ("cat", "dog")
LABELS = np.arange(16) // 8
PIXELS = (np.arange(16 * 256) ** 2 % 251).astype(np.uint8).reshape(16, 16, 16)
TOKENS = (np.arange(16 * 5) ** 2 % 11 % 9).reshape(16, 5)
FLOATS = (TOKENS / np.float32(8)).astype(np.float32), LABELS.astype(np.float32)

# As `data prepare` names them, and their folders.
FORMATS = {"csv": "csv", "tfrecord": "tfr", "packed": "packed", "parquet": "parquet", "npz": "npz"}

DATA = {
    "zoo": "images",
    "imported": "images",
    "tokens": "tokens.npz",
    "own_loss": "tokens.npz",
    "table": "rows.csv",
    "forecast": "series.csv",
    "photos": "images",
}
RECIPES = {
    "zoo": ["--model=lenet", "--momentum=0", "--lr=0.1", "--normalize=standard"],
    "imported": ["--model=imported_model.py", "--optimizer=adam", "--lr=0.01", "--flip"],
    "tokens": ["--model=tokens_model.py"],
    "own_loss": ["--model=own_loss_model.py"],
    "table": ["--model=rows_model.py", "--label-column=kind", "--optimizer=adam"],
    "forecast": ["--model=window_model.py", "--time-column=day", "--window=4", "--horizon=2"],
    "photos": ["--model=imported_model.py", "--resize=20", "--center-crop=16"],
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
    rows = [f"shop {i % 5},{'' if i == 3 else i / 8},{CLASS_NAMES[i // 8]}" for i in range(16)]
    (folder / "rows.csv").write_text("\n".join(["shop,sales,kind", *rows]))
    days = [f"2020-01-{day:02},{day**2 % 7 / 2}" for day in range(1, 22)]
    (folder / "series.csv").write_text("\n".join(["day,sales", *days]))
    for model in HERE.glob("*_model.py"):
        (folder / model.name).write_bytes(model.read_bytes())
