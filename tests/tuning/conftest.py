import numpy as np
import pytest

from tests.fields.conftest import dice, podring

__all__ = ["dice", "podring"]


@pytest.fixture
def data(podring, dice):
    """Writes data.npz, with 16 images of 3x12x12 in 3 classes, and returns its arrays."""
    x = dice.normal(size=(16, 3, 12, 12)).astype(np.float32)
    y = np.arange(16) % 3
    np.savez("data.npz", x_train=x, y_train=y)
    return x, y
