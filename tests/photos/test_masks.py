"""Folders of images and masks, as segmentation datasets are published."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from torchvision.transforms import InterpolationMode, functional

from tests.photos.images import SIZES, encoded, exif, photo, save

MASKS = {"labels": "NUMBERS"}


def mask(width=8, height=6, seed=0):
    """With a palette whose greys are not its indices."""
    classes = np.random.default_rng(seed).choice([0, 1, 2, 255], (height, width))
    image = Image.fromarray(classes.astype(np.uint8))
    image.putpalette([255 - index for index in range(256) for _ in range(3)])
    return image


def pairs(images, masks, names="ab", mask_name="{}.png"):
    for seed, name in enumerate(names):
        save(images / f"{name}.jpg", photo(8, 6))
        save(masks / mask_name.format(name), mask(seed=seed))


@pytest.mark.parametrize(
    ("layout", "mask_name"),
    [
        ("{split}/images {split}/masks", "{}.png"),
        ("images/{split} annotations/{split}", "{}.png"),
        ("{split}_images {split}_masks", "{}_mask.png"),
        ("{split} {split}annot", "{}.png"),
        ("{split}/imgs {split}/labels/trimaps", "{}.png"),
    ],
)
def test_layouts(probe, tmp_path, layout, mask_name):
    for split, names in {"train": "abc", "val": "de", "test": "f"}.items():
        pairs(*(tmp_path / part for part in layout.format(split=split).split()), names, mask_name)
    seen = probe(tmp_path, **MASKS)
    assert [seen.info[f"{split}Samples"] for split in ("train", "validation", "test")] == [*"321"]
    np.testing.assert_array_equal(seen.labels, [mask(seed=seed) for seed in range(3)])


def test_pascal_voc(probe, tmp_path):
    pairs(tmp_path / "JPEGImages", tmp_path / "SegmentationClass", "abc")
    save(tmp_path / "JPEGImages/unsegmented.jpg", photo(8, 6))
    save(tmp_path / "SegmentationObject/a.png", mask(seed=9))
    save(tmp_path / "Annotations/a.xml", b"<annotation/>")
    save(tmp_path / "ImageSets/Segmentation/train.txt", b"\xef\xbb\xbfc\r\n\r\na \r\n")
    save(tmp_path / "ImageSets/Segmentation/val.txt", b"b")
    seen = probe(tmp_path, **MASKS)
    np.testing.assert_array_equal(seen.labels, [mask(seed=2), mask(seed=0)])
    assert seen.info["testSamples"] == "1"


def test_masks_move_with_resize_and_center_crop(probe, tmp_path):
    masks = [mask(*size) for size in SIZES]
    for i, size in enumerate(SIZES):
        save(tmp_path / f"d/images/{i}.png", photo(*size))
        save(tmp_path / f"d/masks/{i}.png", masks[i])
    rows = [{"image": encoded(photo(*one.size)), "label": encoded(one)} for one in masks]
    pd.DataFrame(rows).to_parquet(tmp_path / "a.parquet")
    names = [{"mask": f"d/masks/{i}.png", "image": f"d/images/{i}.png"} for i in range(6)]
    pd.DataFrame(names).to_csv(tmp_path / "a.csv", index=False)

    def resized(size):
        return [functional.resize(one, size, InterpolationMode.NEAREST) for one in masks]

    cropped = [functional.center_crop(one, [18]) for one in resized([21])]
    resizing = {"shorter_side": 21, "crop_height": 18, "crop_width": 18}
    for name in ("d", "a.parquet", "a.csv"):
        seen = probe(tmp_path / name, resizing=resizing, **MASKS)
        np.testing.assert_array_equal(seen.labels, cropped)
    # Without a centre crop, none of a mask is lost.
    seen = probe(tmp_path / "d", resizing={"shorter_side": 21}, **MASKS)
    np.testing.assert_array_equal(seen.labels, resized([21, 21]))


def test_padding_is_ignored(probe, tmp_path):
    pairs(tmp_path / "images", tmp_path / "masks", "a")
    schema = {"labels": [{"mask": {"ignored": -100}}]}
    seen = probe(tmp_path, resizing={"crop_height": 8, "crop_width": 10}, schema=schema, **MASKS)
    expected = np.pad(np.asarray(mask(), int), 1, constant_values=-100)
    np.testing.assert_array_equal(seen.labels[0], expected)


@pytest.mark.parametrize(
    ("name", "mode"),
    [("a.png", "L"), ("a.png", "1"), ("a.png", "I;16"), ("a.tif", "1"), ("a.jpg", "RGB")],
)
def test_black_and_white_are_two_classes(probe, tmp_path, name, mode):
    classes = np.tri(6, 8, dtype=np.uint8)
    save(tmp_path / "images/a.png", photo(8, 6))
    save(tmp_path / "masks" / name, Image.fromarray(255 * classes).convert(mode))
    np.testing.assert_array_equal(probe(tmp_path, **MASKS).labels, [classes])


def test_numbered_classes_in_a_jpeg_are_not_taken_for_black(probe, tmp_path):
    save(tmp_path / "images/a.png", photo(8, 6))
    path = save(tmp_path / "masks/a.jpg", Image.fromarray(2 * np.tri(6, 8, dtype=np.uint8)))
    probe.refuses(tmp_path, path, "JPEG", "PNG", **MASKS)


def test_a_mask_lies_over_the_upright_image(probe, tmp_path):
    save(tmp_path / "images/a.jpg", photo(6, 8), exif=exif(6))
    save(tmp_path / "masks/a.png", mask())
    np.testing.assert_array_equal(probe(tmp_path, **MASKS).labels, [mask()])


@pytest.mark.parametrize(
    ("damage", "causes"),
    [
        (lambda path: path.unlink(), ["images/b.jpg", "has no mask", "masks/b.png"]),
        (lambda path: save(path, mask(6, 8)), ["masks/b.png", "6 pixels wide", "its image"]),
        (lambda path: save(path, photo(8, 6)), ["masks/b.png", "colours"]),
        (lambda path: save(path, path.read_bytes()[:-20]), ["masks/b.png", "truncated"]),
        (lambda path: save(path.with_suffix(".jpg"), photo(8, 6)), ["images/b.jpg", "two masks"]),
    ],
)
def test_a_bad_mask_is_named(probe, tmp_path, damage, causes):
    pairs(tmp_path / "images", tmp_path / "masks")
    damage(tmp_path / "masks/b.png")
    probe.refuses(tmp_path, *causes, **MASKS)


def test_masks_are_no_classes(probe, tmp_path):
    pairs(tmp_path / "images", tmp_path / "masks")
    probe.refuses(tmp_path, "a mask for each image", "train a model that scores")
