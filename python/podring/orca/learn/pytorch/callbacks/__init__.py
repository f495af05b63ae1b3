"""Orca's callbacks for PyTorch."""

from podring.orca.learn.pytorch.callbacks.base import Callback, MainCallback

__all__ = ["Callback", "MainCallback"]
