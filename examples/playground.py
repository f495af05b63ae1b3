"""Makes a folder in which every command of the README and the guides runs as it is written.

Apart from Fashion-MNIST, its data is made up, and its ResNet-18 and BERT are untrained.
"""

import argparse
import os
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.random import Generator
from PIL import Image, ImageDraw
from torchvision.models import resnet18

EXAMPLES = Path(__file__).resolve().parent
SALES_BY_WEEKDAY = np.array([-20, -10, 0, 0, 10, 40, -20])
FLOWERS = {"daisy": (230, 230, 200), "rose": (200, 30, 60), "violet": (90, 40, 170)}
VOID = 255  # The value in a mask that is no class.
WORDS = ["a", "fine", "film", "dull", "plot", "the"]


def clicks(rng: Generator, start: str, rows: int = 4000) -> pd.DataFrame:
    """Users with even ids click items with even ids, and the others click the rest."""
    user, item = rng.integers(180, 200, rows), rng.integers(290, 310, rows)
    return pd.DataFrame({"user_id": user, "item_id": item}).assign(
        genres=rng.choice(["Comedy|Drama", "Crime"], rows),
        shown=pd.Timestamp(start) + pd.to_timedelta(rng.integers(0, 10**5, rows), "min"),
        price=rng.choice([3.99, 5.5, np.nan], rows),
        clicked=np.where(user % 2 == item % 2, "yes", "no"),
    )


def write_clicks(rng: Generator) -> None:
    table = clicks(rng, "2024-03-01")
    table.to_csv("clicks.csv", index=False)
    table.drop(columns="clicked").to_parquet("candidates.parquet")
    clicks(rng, "2024-05-10").to_csv("new-clicks.csv", index=False)


def sales(rng: Generator, first: str, last: str) -> pd.DataFrame:
    days = pd.date_range(first, last)
    table = pd.concat(
        pd.DataFrame({"shop": shop, "day": days, "sold": level + SALES_BY_WEEKDAY[days.weekday]})
        for shop, level in (("oslo", 130), ("bergen", 60))
    )
    return table.assign(price=rng.choice([3.99, 4.49, np.nan], len(table), p=[0.6, 0.35, 0.05]))


def write_sales(rng: Generator) -> None:
    sales(rng, "2023-01-01", "2024-08-31").to_csv("sales.csv", index=False)
    sales(rng, "2024-09-01", "2024-12-31").to_csv("later.csv", index=False)


def write_flowers(rng: Generator, photos_per_class: int = 10) -> None:
    """Blurs of each flower's colour, in mixed sizes and formats, and weights to start from."""

    def write(folder: Path, number: int, colour: tuple[int, int, int]) -> None:
        pixels = rng.normal(colour, 20, (*rng.integers(6, 20, 2), 3)).clip(0, 255)
        photo = Image.fromarray(pixels.astype(np.uint8)).resize(rng.integers(150, 500, 2).tolist())
        folder.mkdir(parents=True, exist_ok=True)
        photo.save(folder / f"{number}.{('jpg', 'png', 'webp')[number % 3]}")

    for index, (name, colour) in enumerate(FLOWERS.items()):
        for number in range(photos_per_class):
            write(Path("flowers", name), number, colour)
        write(Path("new"), index, colour)
    torch.manual_seed(0)
    # torchvision publishes ResNet-18 in the legacy format.
    torch.save(resnet18().state_dict(), "resnet18.pth", _use_new_zipfile_serialization=False)


def draw_shapes(rng: Generator, width: int, height: int) -> tuple[Image.Image, Image.Image]:
    """A red box and a green disc on noise, and their mask, in which the disc's outline is void."""
    mask = Image.new("P", (width, height))
    mask.putpalette([shade for shade in range(256) for _ in "rgb"][::-1])
    pen = ImageDraw.Draw(mask)

    def box() -> list[float]:
        corner = rng.uniform(0, 0.55, 2) * mask.size
        return [*corner, *(corner + rng.uniform(0.3, 0.45, 2) * mask.size)]

    pen.rectangle(box(), fill=1)
    pen.ellipse(box(), fill=2, outline=VOID)
    colours = np.full((256, 3), 110)
    colours[1:3] = (170, 90, 90), (90, 170, 90)
    pixels = colours[np.array(mask)] + rng.normal(0, 30, (height, width, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), mask


def write_shapes(rng: Generator) -> None:
    for split, count in (("train", 48), ("val", 8), ("test", 12)):
        for kind in ("images", "masks"):
            Path("shapes", split, kind).mkdir(parents=True)
        for number in range(count):
            photo, mask = draw_shapes(rng, *rng.integers(36, 60, 2).tolist())
            photo.save(f"shapes/{split}/images/{number}.jpg", quality=95)
            mask.save(f"shapes/{split}/masks/{number}.png")


def write_bert() -> None:
    from transformers import BertConfig, BertModel, BertTokenizer  # It takes seconds.

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    BertTokenizer(vocab={word: index for index, word in enumerate(words)}).save_pretrained("bert")
    config = BertConfig(
        vocab_size=len(words),
        hidden_size=8,
        intermediate_size=8,
        num_attention_heads=2,
        num_hidden_layers=1,
        initializer_range=0.5,  # Large, so that the result depends on each token and on the mask.
    )
    torch.manual_seed(0)
    BertModel(config).save_pretrained("bert")  # type: ignore[no-untyped-call]


def write_reviews(rng: Generator) -> None:
    """Texts that are positive if they say "fine", and a tiny BERT that knows their words."""
    texts = [" ".join(rng.choice(WORDS, rng.integers(1, 9))) for _ in range(60)]
    labels = [int("fine" in text) for text in texts]
    pd.DataFrame({"text": texts, "label": labels}).to_csv("reviews.csv", index=False)
    write_bert()


def link_fashion_mnist() -> None:
    root = EXAMPLES.parent
    folder = subprocess.check_output([root / "scripts/get-fashion-mnist.sh"], text=True).strip()
    Path("datasets").mkdir()
    Path("datasets/fashion-mnist").symlink_to(root / folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder")
    folder = parser.parse_args().folder
    try:
        folder.mkdir(parents=True)
    except OSError as error:
        parser.error(f"cannot make {folder}: {error.strerror}; choose another folder")
    os.chdir(folder)
    Path("examples").symlink_to(EXAMPLES)
    for write in (write_clicks, write_sales, write_flowers, write_shapes, write_reviews):
        write(np.random.default_rng(0))
    link_fashion_mnist()


if __name__ == "__main__":
    main()
