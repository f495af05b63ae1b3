"""The guide in docs/segmentation.md runs, on small images, and scores as PyTorch does."""

import json
import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from sklearn.metrics import jaccard_score
from torch.nn import functional

from tests.e2e.results import assert_refused, snapshot
from tests.segmentation.shapes import VOID, draw

SIDE, PADDING, EPOCHS, BATCH = 32, 4, 12, 8
CONFIG = {"classes": 3, "width": 8, "depth": 2}


def write_split(split, names, dice):
    for kind in ("images", "masks"):
        Path("pets", split, kind).mkdir(parents=True)
    for name in names:
        photo, mask = draw(dice, *map(int, dice.integers(36, 60, 2)))
        photo.save(f"pets/{split}/images/{name}.jpg", quality=95)
        mask.save(f"pets/{split}/masks/{name}.png")


def read_split(split):
    def read(kind, resampling):
        files = sorted(Path("pets", split, kind).iterdir())
        return torch.tensor(
            np.stack([Image.open(f).resize((SIDE, SIDE), resampling) for f in files])
        )

    images = read("images", Image.BILINEAR).permute(0, 3, 1, 2) / 127.5 - 1
    return images, read("masks", Image.NEAREST).long()


def augmented(image, mask, dice):
    image = functional.pad(image, [PADDING] * 4, value=-1)
    mask = functional.pad(mask, [PADDING] * 4, value=VOID)
    rows, columns = (slice(at, at + SIDE) for at in dice.integers(0, 2 * PADDING + 1, 2))
    flipped = [-1] if dice.random() < 0.5 else []
    return image[:, rows, columns].flip(flipped), mask[rows, columns].flip(flipped)


def train_in_pytorch(model, dice):
    images, masks = read_split("train")
    optimizer = torch.optim.Adam(model.parameters())
    steps = EPOCHS * len(images) // BATCH
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, steps)
    for batch in np.concatenate([dice.permutation(len(images)) for _ in range(EPOCHS)]).reshape(
        steps, BATCH
    ):
        x, y = zip(*(augmented(images[i], masks[i], dice) for i in batch), strict=True)
        optimizer.zero_grad()
        scores = model(torch.stack(x))
        functional.cross_entropy(scores, torch.stack(y), ignore_index=VOID).backward()
        optimizer.step()
        schedule.step()


def iou(truth, predicted):
    return jaccard_score(truth[truth != VOID], predicted[truth != VOID], average=None)


def test_from_images_and_masks_to_predicted_masks(podring, dice, pytestconfig):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    write_split("train", range(48), dice)
    write_split("val", range(8), dice)
    write_split("test", ["ida", *range(11)], dice)
    Path("examples").symlink_to(pytestconfig.rootpath / "examples")
    guide = (pytestconfig.rootpath / "docs/segmentation.md").read_text()
    guide = guide.replace("128x128", f"{SIDE}x{SIDE} --config width=8 --config depth=2")
    shown = {}
    for language, text in re.findall(r"```(\w*)\n(.*?)```", guide, re.DOTALL):
        if language == "sh":
            podring(*shlex.split(text.replace("\\\n", ""))[1:])
        elif language == "python":
            exec(text, shown)

    scores = json.loads(Path("scores.json").read_text())
    summary = json.loads(Path("runs/pets/summary.json").read_text())
    assert summary["test_classes"] == scores["classes"]
    ours = [one["iou"] for one in scores["classes"]]
    assert summary["test_metrics"] == {"iou": pytest.approx(np.mean(ours))}

    model = runpy.run_path("examples/segmentation/model.py")["model_creator"](CONFIG)
    train_in_pytorch(model, dice)
    images, masks = read_split("test")
    with torch.no_grad():
        theirs = iou(masks, model.eval()(images).argmax(1))
        model.load_state_dict(load_file("runs/pets/model.safetensors"))
        outputs = model(images)
    assert min(theirs) > 0.8
    np.testing.assert_allclose(ours, theirs, atol=0.04)
    np.testing.assert_allclose(ours, iou(masks, outputs.argmax(1)), atol=0.005)

    width, height = Image.open("pets/test/images/ida.jpg").size
    enlarged = functional.interpolate(outputs[-1:], (height, width), mode="bilinear")
    assert shown["classes"].shape == (height, width)
    assert (shown["classes"] == enlarged[0].argmax(0).numpy()).mean() > 0.995
    assert len(list(Path("masks").iterdir())) == 12

    before = snapshot(Path("pets"))
    predict = ("predict", "--model", "runs/pets", "--data", "pets", "--output")
    assert_refused(podring(*predict, "masks", succeeds=False), "--overwrite")
    refusal = podring(*predict, "pets/test/masks", "--overwrite", succeeds=False)
    assert_refused(refusal, "own input")
    assert snapshot(Path("pets")) == before

    Path("odd").mkdir()
    for name in ("a.jpg", "a.png"):
        Image.new("RGB", (80, 40)).save(f"odd/{name}")
    predict = ("predict", "--model", "runs/pets", "--data", "odd", "--output", "cropped")
    assert_refused(podring(*predict, succeeds=False), "'a.jpg' and 'a.png'")
    Path("odd/a.png").unlink()
    podring(*predict, "--resize", SIDE, "--center-crop", SIDE)
    is_void = np.array(Image.open("cropped/a.png")) == VOID
    assert (is_void == np.repeat([True, False, False, True], 20)).all()
