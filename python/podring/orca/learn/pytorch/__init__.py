"""Orca's estimator for PyTorch."""

from podring.orca.learn.pytorch.estimator import Estimator

__all__ = ["Estimator"]
