"""What each contender is asked to train, and on what."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

SIDE = 224
SAMPLES = 128
CLASSES, MASK_CLASSES = 10, 4
PHOTO_SIZE = (500, 375)
HEAD = "fc"  # Of a ResNet.

TUNED = ["resnet18", "resnet34", "resnet50", "mobilenet_v3_large", "efficientnet_b0", "unet"]
TUNED += ["vit_tiny"]
HELD_OUT = ["densenet121", "regnet_y_800mf", "convnext_tiny"]


@dataclass(frozen=True)
class Work:
    net: str
    batch_size: int
    frozen: bool = False  # Then only the head trains, on JPEG files.

    def __str__(self) -> str:
        return f"{self.net}:{self.batch_size}{':frozen' if self.frozen else ''}"

    @staticmethod
    def parse(text: str) -> "Work":
        net, batch_size, *frozen = text.split(":")
        return Work(net, int(batch_size), bool(frozen))


def write_tensors(path: Path, masks: bool) -> None:
    """Pixels of noise, with a class for each image, or for each of its pixels."""
    images = np.random.default_rng(0).integers(0, 256, (SAMPLES, 3, SIDE, SIDE), np.uint8)
    np.savez(
        path, x=images, y=images[:, 0] % MASK_CLASSES if masks else np.arange(SAMPLES) % CLASSES
    )


def write_photos(folder: Path, count: int) -> None:
    """Noise at three scales, which makes files of ImageNet's size: about 110 kB."""
    random = np.random.default_rng(0)
    width, height = PHOTO_SIZE
    for index in range(count):
        pixels = np.zeros((height, width, 3))
        for shrink, share in ((50, 0.6), (6, 0.25), (1, 0.15)):
            noise = random.integers(0, 256, (height // shrink, width // shrink, 3), np.uint8)
            pixels += share * np.asarray(Image.fromarray(noise).resize(PHOTO_SIZE))
        path = folder / f"class-{index % CLASSES}" / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(path, quality=95)
