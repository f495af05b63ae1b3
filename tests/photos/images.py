"""Pictures to test with, and what podring would train on."""

import io
import json
import subprocess
from dataclasses import dataclass

import numpy as np
from PIL import Image

SIZES = [(40, 30), (30, 40), (33, 33), (97, 21), (12, 17), (64, 48)]  # Width and height.
ORIENTATION = 0x0112


def photo(width, height, seed=0):
    """Patches of colour at several scales, as a photo has, with a little noise."""
    random = np.random.default_rng(seed)
    layers = [
        Image.fromarray(random.integers(0, 256, (cells, cells, 3), dtype=np.uint8)).resize(
            (width, height), Image.Resampling.BICUBIC
        )
        for cells in (3, 7, 19)
    ]
    pixels = 1.5 * np.mean(layers, axis=0) - 64 + random.normal(0, 6, (height, width, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def exif(orientation):
    data = Image.Exif()
    data[ORIENTATION] = orientation
    return data


def encoded(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def save(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(image, bytes):
        path.write_bytes(image)
    else:
        image.save(path, **options)
    return path


def mixed_folder(folder, suffix=".png"):
    """Two classes of photos of SIZES. Returns the files in order."""
    return [
        save(folder / ("cat", "dog")[i // 3] / f"{i}{suffix}", photo(*size, seed=i))
        for i, size in enumerate(SIZES)
    ]


def planes(image):
    return np.atleast_3d(image).transpose(2, 0, 1).astype(np.float32)


@dataclass
class Seen:
    info: dict
    held_bytes: int
    images: np.ndarray
    labels: np.ndarray


class Probe:
    """Runs tests/data/batch_probe.cc. Keywords are the fields of a DataSpec."""

    def __init__(self, bin_dir):
        self.program = bin_dir / "batch_probe"

    def run(self, uri, *, epochs=1, seed=0, jitter=None, memory=1 << 30, **data):
        training = {"replicas": 1, "batch_size": 4, "epochs": epochs, "seed": seed}
        spec = {
            "data": {"uri": str(uri), **data},
            "training": training | {"augmentation": {"color_jitter": jitter}},
        }
        command = [self.program, json.dumps(spec), str(memory)]
        return subprocess.run(command, capture_output=True, timeout=120)

    def __call__(self, uri, **options):
        result = self.run(uri, **options)
        assert result.returncode == 0, result.stderr
        line, held_bytes, values = result.stdout.split(b"\n", 2)
        info = json.loads(line)
        image, label = (
            [int(dim) for dim in info["schema"][role][0].get("dims", [])]
            for role in ("inputs", "labels")
        )
        end = np.prod(image)
        rows = np.frombuffer(values, np.float32).reshape(-1, end + np.prod(label, dtype=int))
        return Seen(
            info,
            int(held_bytes),
            rows[:, :end].reshape(-1, *image),
            rows[:, end:].reshape(-1, *label),
        )

    def refuses(self, uri, *causes, **options):
        result = self.run(uri, **options)
        message = result.stderr.decode()
        assert result.returncode == 2, message
        for cause in causes:
            assert str(cause) in message
