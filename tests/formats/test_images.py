"""Folders of images give the pixels that Pillow does, in the order of torchvision's ImageFolder."""

import os
import subprocess

import numpy as np
import pytest
from PIL import Image

from tests.e2e.results import assert_refused
from tests.formats.arrays import Reader, pixels

NOISE = Image.fromarray(pixels(19, 4)[:11])  # RGBA, 19 wide and 11 high.


@pytest.fixture
def reader(bin_dir, tmp_path_factory):
    return Reader(bin_dir, tmp_path_factory.mktemp("prepared"))


def save(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return path


def by_pillow(paths, mode):
    images = []
    for path in paths:
        with Image.open(path) as image:
            images.append(np.atleast_3d(image.convert("RGBA").convert(mode)))
    return np.stack(images).transpose(0, 3, 1, 2)


def test_every_kind_of_image_in_colour(reader, tmp_path):
    rgb = NOISE.convert("RGB")
    kinds = [
        *[(".png", NOISE.convert(mode), {}) for mode in ("1", "L", "LA", "RGB", "RGBA", "P")],
        (".png", rgb.quantize(4), {"bits": 2, "transparency": 1}),
        (".png", rgb, {"transparency": rgb.getpixel((0, 0))}),
        *[(".jpg", rgb.convert(mode), {}) for mode in ("L", "RGB", "CMYK")],
        (".jpg", Image.frombytes("CMYK", NOISE.size, NOISE.tobytes()), {}),
        (".jpeg", rgb, {"progressive": True, "subsampling": 0}),
        (".png", rgb, {"format": "JPEG"}),
    ]
    paths = [
        save(tmp_path / "a" / f"{i:02}{suffix}", image, **options)
        for i, (suffix, image, options) in enumerate(kinds)
    ]
    paths.append(save(tmp_path / "b/0.png", rgb))
    reader.expect(tmp_path, train=(by_pillow(paths, "RGB"), np.array([0] * len(kinds) + [1])))


def test_grey_images_stay_grey(reader, tmp_path):
    grey = NOISE.convert("L")
    paths = [
        save(tmp_path / "a/0.jpg", grey),
        save(tmp_path / "a/1.png", NOISE.convert("LA")),
        save(tmp_path / "a/2.png", grey.quantize(16)),
    ]
    save(tmp_path / "b/0.png", grey)
    x = np.concatenate([by_pillow(paths, "L"), np.asarray(grey)[None, None]])
    reader.expect(tmp_path, train=(x, np.array([0, 0, 0, 1])))


def dots(folder, *names):
    """Saves images of one shade each, and returns them."""
    shades = np.arange(len(names), dtype=np.uint8).reshape(-1, 1, 1, 1).repeat(2, axis=3)
    for name, shade in zip(names, shades, strict=True):
        save(folder / name, Image.fromarray(shade[0]))
    return shades


def test_order_and_labels(reader, tmp_path):
    train = dots(
        tmp_path / "train",
        *["Zebra/1.PNG", "ant/10.png", "ant/9.png", "ant/_1.png", "ant/z.png"],
        *["ant/a/1.png", "ant/a-b/1.png", "ant/a/b/1.png", "bee/1.png"],
    )
    test = dots(tmp_path / "test", "bee/1.png")
    for stray in ("ant/Thumbs.db", "ant/._9.png", "ant/notes.txt", ".ipynb_checkpoints/1.png"):
        (tmp_path / "train" / stray).parent.mkdir(exist_ok=True)
        (tmp_path / "train" / stray).write_text("not an image")
    reader.expect(tmp_path, train=(train, np.array([0, *[1] * 7, 2])), test=(test, np.array([2])))
    assert "class 1 ant" in reader.run("inspect", tmp_path).stdout
    dots(tmp_path / "test", "wasp/1.png")
    reader.refuses(tmp_path, "test/wasp", "training split")


def test_numbered_folders_are_their_own_labels(reader, tmp_path):
    x = dots(tmp_path, "1/a.png", "10/a.png", "2/a.png")
    reader.expect(tmp_path, train=(x, np.array([1, 10, 2])))


@pytest.mark.parametrize(
    ("name", "damage", "causes"),
    [
        ("2.png", lambda path: path.write_bytes(path.read_bytes()[:-30]), ["truncated"]),
        ("2.jpg", lambda path: path.write_bytes(path.read_bytes()[:-30]), ["truncated"]),
        ("2.jpg", lambda path: path.write_text("<html>"), ["not a PNG, JPEG"]),
        ("2.jpg", lambda path: path.write_text(""), ["empty"]),
        ("2.tga", lambda path: None, ["convert it"]),
    ],
)
def test_bad_image(reader, tmp_path, name, damage, causes):
    rgb = NOISE.convert("RGB")
    save(tmp_path / "a/1.png", rgb)
    damage(save(tmp_path / "b" / name, rgb))
    reader.refuses(tmp_path, f"b/{name}", *causes)


def test_bad_folders(reader, tmp_path):
    dots(tmp_path, "a/1.png")
    (tmp_path / "b").mkdir()
    reader.refuses(tmp_path, tmp_path / "b", "has no .png")
    (tmp_path / "b/again").symlink_to(".")
    reader.refuses(tmp_path, tmp_path / "b/again", "loop")


def test_a_class_whose_name_is_not_utf8_is_refused(bin_dir, tmp_path):
    dots(tmp_path, "a/1.png", os.fsdecode(b"caf\xe9/1.png"))
    command = [bin_dir / "podring", "train", "--data", tmp_path, "--model", "mlp"]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert_refused(result, "caf", "not UTF-8")
