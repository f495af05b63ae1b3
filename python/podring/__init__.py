"""Trains a PyTorch or Keras model on podring's executors. docs/python.md is the manual."""

from podring import callbacks
from podring._context import init_context, stop_context
from podring._errors import DivergenceError, InputError, PodringError, PodringWarning
from podring._estimator import Estimator

__all__ = [
    "DivergenceError",
    "Estimator",
    "InputError",
    "PodringError",
    "PodringWarning",
    "callbacks",
    "init_context",
    "stop_context",
]
