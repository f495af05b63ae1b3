"""The transforms give torchvision's pixels, within the tolerances that docs/photos.md states."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from scipy import stats
from torchvision import transforms
from torchvision.transforms import functional

from tests.photos.images import exif, mixed_folder, photo, planes, save

NEAREST = transforms.InterpolationMode.NEAREST


def assert_resized_alike(ours, theirs):
    difference = np.abs(ours - planes(theirs))
    assert difference[:, 1:-1, 1:-1].max() <= 1
    assert difference.max() <= 8
    assert difference.mean() <= 0.5


def crop(side, width=None):
    return {"crop_height": side, "crop_width": width or side}


@pytest.mark.parametrize(
    ("resizing", "steps"),
    [
        ({"shorter_side": 18, **crop(16)}, [transforms.Resize(18), transforms.CenterCrop(16)]),
        ({"shorter_side": 50, **crop(45)}, [transforms.Resize(50), transforms.CenterCrop(45)]),
        ({"shorter_side": 20}, [transforms.Resize(20), transforms.CenterCrop(20)]),
        ({"height": 15, "width": 26}, [transforms.Resize((15, 26))]),
        (crop(25, 36), [transforms.CenterCrop((25, 36))]),
    ],
)
def test_resize_and_center_crop(probe, tmp_path, resizing, steps):
    paths = mixed_folder(tmp_path)
    paths += [save(tmp_path / f"z/{i}.png", photo(i, 3 - i)) for i in (1, 2)]
    for path, image in zip(paths, probe(tmp_path, resizing=resizing).images, strict=True):
        with Image.open(path) as stored:
            assert_resized_alike(image, transforms.Compose(steps)(stored))


def test_resize_alone_keeps_an_aspect_ratio_that_all_share(probe, tmp_path):
    photos = [photo(40, 30), photo(80, 60)]
    for i, image in enumerate(photos):
        save(tmp_path / f"a/{i}.png", image)
    seen = probe(tmp_path, resizing={"shorter_side": 20})
    for ours, image in zip(seen.images, photos, strict=True):
        assert_resized_alike(ours, functional.resize(image, [20]))
    path = save(tmp_path / "a/2.png", photo(30, 40))
    probe.refuses(tmp_path, path, "--center-crop", schema=seen.info["schema"])


def test_arrays_are_resized_too(probe, tmp_path):
    photos = [photo(16, 12, seed) for seed in range(4)]
    np.savez(tmp_path / "a.npz", x=np.stack(photos), y=np.arange(4) % 2)
    seen = probe(tmp_path / "a.npz", resizing={"shorter_side": 30})
    for ours, image in zip(seen.images, photos, strict=True):
        assert_resized_alike(ours, functional.resize(image, [30]))


def test_a_large_jpeg_is_decoded_at_a_reduced_scale(probe, tmp_path):
    """No side is a multiple of 8, so a turn moves the partial blocks."""
    large = photo(803, 601)
    paths = [save(tmp_path / f"a/{turn}.jpg", large, exif=exif(turn)) for turn in range(1, 9)]
    seen = probe(tmp_path, resizing={"shorter_side": 36, **crop(32)})
    for path, ours in zip(paths, seen.images, strict=True):
        with Image.open(path) as stored:
            resized = functional.resize(ImageOps.exif_transpose(stored), [36])
        difference = np.abs(ours - planes(functional.center_crop(resized, [32])))
        assert difference.mean() <= 1
        assert difference.max() <= 8


def with_coordinates(folder, width, height):
    """A photo whose mask numbers its pixels, and so tells which part a sample shows."""
    image = photo(width, height)
    mask = Image.fromarray(np.arange(width * height, dtype=np.uint16).reshape(height, width))
    save(folder / "images/0.png", image)
    save(folder / "masks/0.png", mask)
    return image, mask


def boxes(masks, width):
    """Top, left, height and width. A crop that was enlarged has kept its corners."""
    top, left = np.divmod(masks[:, 0, 0].astype(int), width)
    bottom, right = np.divmod(masks[:, -1, -1].astype(int), width)
    return np.stack([top, left, bottom - top + 1, right - left + 1], axis=1)


@pytest.mark.parametrize(("width", "height", "least"), [(32, 24, 0), (32, 3, 0), (20, 32, 0.5)])
def test_random_resized_crop(probe, tmp_path, width, height, least):
    image, mask = with_coordinates(tmp_path, width, height)
    seen = probe(
        tmp_path, labels="NUMBERS", epochs=1000, random_crop={"side": 32, "least_area": least}
    )
    ours = boxes(seen.labels, width)
    for box, pixels, classes in zip(ours[:20].tolist(), seen.images, seen.labels, strict=False):
        assert_resized_alike(pixels, functional.resized_crop(image, *box, [32, 32]))
        moved = functional.resized_crop(mask.convert("I"), *box, [32, 32], NEAREST)
        np.testing.assert_array_equal(classes, moved)

    torch.manual_seed(0)
    scale, ratio = [least or 0.08, 1.0], [3 / 4, 4 / 3]
    theirs = np.array(
        [transforms.RandomResizedCrop.get_params(image, scale, ratio) for _ in range(2000)]
    )
    for figure in (
        *[lambda box, side=side: box[:, side] for side in range(4)],
        lambda box: box[:, 2] * box[:, 3],
        lambda box: box[:, 2] / box[:, 3],
    ):
        assert stats.ks_2samp(figure(ours), figure(theirs), method="asymp").pvalue > 0.001


@pytest.mark.parametrize(
    ("change", "amount", "ends", "most"),
    [
        ("brightness", 0.4, (0.6, 1.4), 1),
        ("brightness", 1.5, (0, 2.5), 1),
        ("contrast", 0.4, (0.6, 1.4), 1),
        ("saturation", 0.4, (0.6, 1.4), 1),
        ("hue", 0.2, (-0.2, 0.2), 8),
    ],
)
def test_each_change_of_color_jitter(probe, tmp_path, change, amount, ends, most):
    image = photo(8, 8)
    save(tmp_path / "a/0.png", image)
    factors = np.linspace(*ends, 501)
    adjust = getattr(functional, f"adjust_{change}")
    theirs = np.array([planes(adjust(image, factor)) for factor in factors])
    drawn = []
    for ours in probe(tmp_path, epochs=300, jitter={change: amount}).images:
        differences = np.abs(theirs - ours)
        nearest = differences.sum(axis=(1, 2, 3)).argmin()
        assert differences[nearest].max() <= most
        drawn.append(factors[nearest])
    assert stats.kstest(drawn, stats.uniform(ends[0], ends[1] - ends[0]).cdf).pvalue > 0.001


def test_all_changes_together_are_distributed_as_torchvisions(probe, tmp_path):
    image = photo(8, 8)
    save(tmp_path / "a/0.png", image)
    amounts = {"brightness": 0.8, "contrast": 0.8, "saturation": 0.8, "hue": 0.2}
    ours = probe(tmp_path, epochs=1000, jitter=amounts).images
    torch.manual_seed(0)
    jitter = transforms.ColorJitter(**amounts)
    theirs = np.array([planes(jitter(image)) for _ in range(1000)])
    for figure in (np.mean, np.std, np.max):
        for channel in range(3):
            pair = (figure(images[:, channel], axis=(1, 2)) for images in (ours, theirs))
            assert stats.ks_2samp(*pair, method="asymp").pvalue > 0.001
