"""Photos of a red box and a green disc on noise, with their masks."""

import numpy as np
from PIL import Image, ImageDraw

VOID = 255


def draw(dice, width, height):
    """The disc's outline is void."""
    mask = Image.new("P", (width, height))
    mask.putpalette([shade for shade in range(256) for _ in "rgb"][::-1])
    pen = ImageDraw.Draw(mask)

    def box():
        corner = dice.uniform(0, 0.55, 2) * mask.size
        return [*corner, *(corner + dice.uniform(0.3, 0.45, 2) * mask.size)]

    pen.rectangle(box(), fill=1)
    pen.ellipse(box(), fill=2, outline=VOID)
    colors = np.full((256, 3), 110)
    colors[1:3] = (170, 90, 90), (90, 170, 90)
    pixels = colors[np.array(mask)] + dice.normal(0, 30, (height, width, 3))
    return Image.fromarray(pixels.clip(0, 255).astype("u1")), mask


def arrays(dice, count, side=16):
    """Images as [sample][channel][y][x], and masks."""
    images, masks = zip(*(draw(dice, side, side) for _ in range(count)), strict=True)
    return np.stack(images).transpose(0, 3, 1, 2), np.stack(masks)
