"""What Pillow reads without complaint gives its pixels, and what it does not is named."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.photos.images import encoded, exif, photo, planes, save

PHOTO = photo(24, 24)
KINDS = ("JPEG", "PNG", "WEBP", "GIF", "BMP")
WHOLE = {"crop_height": 24, "crop_width": 24}


def by_pillow(path):
    with Image.open(path) as image:
        return planes(ImageOps.exif_transpose(image).convert("RGBA").convert("RGB"))


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("resizing", [None, WHOLE])
def test_every_kind_gives_pillows_pixels(probe, tmp_path, resizing):
    jpeg = encoded(PHOTO, "JPEG")
    translucent = PHOTO.copy()
    translucent.putalpha(PHOTO.getchannel(0).point(lambda value: value | 1))
    files = [
        *[
            encoded(PHOTO, kind, exif=exif(orientation))
            for kind in ("JPEG", "PNG", "WEBP")
            for orientation in range(10)
        ],
        *[encoded(PHOTO.convert(mode), "JPEG", progressive=True) for mode in ("L", "RGB", "CMYK")],
        *[encoded(PHOTO.convert(mode)) for mode in ("1", "L", "LA", "P")],
        *[encoded(translucent, "WEBP", lossless=lossless) for lossless in (False, True)],
        *[encoded(translucent, kind) for kind in ("PNG", "BMP")],
        *[encoded(PHOTO.convert(mode), "BMP") for mode in ("1", "L", "P", "RGB")],
        *[encoded(PHOTO, "GIF", interlace=interlace, transparency=3) for interlace in (0, 1)],
        *[
            encoded(PHOTO, kind, save_all=True, append_images=[photo(24, 24, seed=1)])
            for kind in ("WEBP", "MPO", "GIF", "PNG")
        ],
        encoded(PHOTO, "JPEG", exif=b"Exif\0\0II*\0\x08\0\0\0\0\0"),
        jpeg.replace(b"\xff\xdb", b"stray\xff\xdb", 1),
        jpeg[:-2] + b"stray" + jpeg[-2:],
        jpeg + b"trailer",
    ]
    # Most have the wrong extension.
    paths = [save(tmp_path / f"a/{i:02}.jpg", file) for i, file in enumerate(files)]
    paths.append(save(tmp_path / "b/0.webp", PHOTO))
    images = probe(tmp_path, resizing=resizing).images
    for path, image in zip(paths, images, strict=True):
        np.testing.assert_array_equal(image, by_pillow(path), err_msg=path.name)


def test_sizes_are_those_of_upright_images(probe, tmp_path):
    paths = [save(tmp_path / "a/0.png", photo(9, 14))] + [
        save(tmp_path / f"b/{turn}.jpg", photo(14, 9), exif=exif(turn)) for turn in range(5, 9)
    ]
    np.testing.assert_array_equal(probe(tmp_path).images, [by_pillow(path) for path in paths])


def test_grey_images_become_colour_for_a_model_that_takes_it(probe, tmp_path):
    path = save(tmp_path / "a/0.png", PHOTO.convert("L"))
    assert probe(tmp_path, resizing=WHOLE).images.shape == (1, 1, 24, 24)
    for asked in ({"shape": "3x24x24"}, {"schema": {"inputs": [{"dims": [3, 24, 24]}]}}):
        np.testing.assert_array_equal(probe(tmp_path, **asked).images, [by_pillow(path)])


def test_depths_may_be_mixed_when_resizing(probe, tmp_path):
    grey = np.asarray(PHOTO.convert("L"))
    save(tmp_path / "b/0.png", Image.fromarray(grey.astype(np.uint16) * 257))
    save(tmp_path / "c/0.png", Image.fromarray(grey))
    assert (probe(tmp_path, resizing=WHOLE).images == grey * 257.0).all()
    save(tmp_path / "a/0.png", Image.fromarray(grey))
    assert (probe(tmp_path, resizing=WHOLE).images == grey).all()


def bomb():
    """A whole PNG file of 400 million black pixels would take a while to make."""
    png = bytearray(encoded(PHOTO))
    png[16:24] = struct.pack(">II", 20_000, 20_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    return bytes(png)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        *[(encoded(PHOTO, kind)[:-40], "truncated") for kind in KINDS],
        (encoded(PHOTO, "JPEG", progressive=True)[:-40], "truncated"),
        (bomb(), "decompression bomb"),
        (b"<html>", "not a PNG"),
    ],
    ids=[*KINDS, "progressive", "bomb", "html"],
)
def test_a_bad_image_is_named_before_training(probe, tmp_path, contents, cause):
    for split in ("train", "test"):
        save(tmp_path / split / "a/0.png", PHOTO)
    path = save(tmp_path / "test/a/1.jpg", contents)
    probe.refuses(tmp_path, path, cause, random_crop={"side": 8})
