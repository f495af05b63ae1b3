"""The guide in docs/segmentation.md runs, on small images, and scores as PyTorch does."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from sklearn.metrics import jaccard_score
from torch.nn import functional

from examples.playground import VOID, write_shapes
from tests.e2e.results import assert_refused, snapshot
from tests.manual.guide import follow, read

SIDE, PADDING, EPOCHS, BATCH = 32, 4, 12, 8
CONFIG = {"classes": 3, "width": 8, "depth": 2}


def read_split(split):
    def stack(kind, resampling):
        files = sorted(Path("shapes", split, kind).iterdir())
        return torch.tensor(
            np.stack([Image.open(f).resize((SIDE, SIDE), resampling) for f in files])
        )

    images = stack("images", Image.BILINEAR).permute(0, 3, 1, 2) / 127.5 - 1
    return images, stack("masks", Image.NEAREST).long()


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


def test_from_images_and_masks_to_predicted_masks(podring, dice):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    write_shapes(dice)
    guide = read("docs/segmentation.md").replace("(128, 128)", f"({SIDE}, {SIDE})")
    guide = guide.replace("128x128", f"{SIDE}x{SIDE} --config width=8 --config depth=2")
    served = follow(guide, podring)

    scores = json.loads(Path("iou.json").read_text())
    summary = json.loads(Path("runs/shapes/summary.json").read_text())
    assert summary["test_classes"] == scores["classes"]
    ours = [one["iou"] for one in scores["classes"]]
    assert summary["test_metrics"] == {"iou": pytest.approx(np.mean(ours))}

    model = runpy.run_path("examples/segmentation/model.py")["model_creator"](CONFIG)
    train_in_pytorch(model, dice)
    images, masks = read_split("test")
    with torch.no_grad():
        theirs = iou(masks, model.eval()(images).argmax(1))
        model.load_state_dict(load_file("runs/shapes/model.safetensors"))
        outputs = model(images)
    assert min(theirs) > 0.8
    np.testing.assert_allclose(ours, theirs, atol=0.04)
    np.testing.assert_allclose(ours, iou(masks, outputs.argmax(1)), atol=0.005)

    assert (served["classes"] == outputs[0].argmax(0).numpy()).mean() > 0.995

    width, height = Image.open("shapes/test/images/0.jpg").size
    enlarged = functional.interpolate(outputs[:1], (height, width), mode="bilinear")
    mask = np.array(Image.open("masks/0.png"))
    assert mask.shape == (height, width)
    assert (mask == enlarged[0].argmax(0).numpy()).mean() > 0.995
    assert len(list(Path("masks").iterdir())) == 12

    before = snapshot(Path("shapes"))
    predict = ("predict", "--model", "runs/shapes", "--data", "shapes", "--output")
    assert_refused(podring(*predict, "masks", succeeds=False), "--overwrite")
    refusal = podring(*predict, "shapes/test/masks", "--overwrite", succeeds=False)
    assert_refused(refusal, "own input")
    assert snapshot(Path("shapes")) == before

    Path("odd").mkdir()
    for name in ("a.jpg", "a.png"):
        Image.new("RGB", (80, 40)).save(f"odd/{name}")
    predict = ("predict", "--model", "runs/shapes", "--data", "odd", "--output", "cropped")
    assert_refused(podring(*predict, succeeds=False), "'a.jpg' and 'a.png'")
    Path("odd/a.png").unlink()
    podring(*predict, "--resize", SIDE, "--center-crop", SIDE)
    is_void = np.array(Image.open("cropped/a.png")) == VOID
    assert (is_void == np.repeat([True, False, False, True], 20)).all()
