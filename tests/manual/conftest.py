import os

from tests.fields.conftest import dice, podring

__all__ = ["dice", "podring"]

os.environ.setdefault("KERAS_BACKEND", "torch")
