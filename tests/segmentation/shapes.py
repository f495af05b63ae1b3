"""The playground's boxes and discs, as arrays."""

import numpy as np

from examples.playground import draw_shapes


def arrays(dice, count, side=16):
    """Images as [sample][channel][y][x], and masks."""
    images, masks = zip(*(draw_shapes(dice, side, side) for _ in range(count)), strict=True)
    return np.stack(images).transpose(0, 3, 1, 2), np.stack(masks)
