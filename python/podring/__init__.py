"""Trains a PyTorch model on podring's executors. docs/python.md is the manual."""

from podring._context import init_context, stop_context
from podring._errors import PodringError, PodringWarning
from podring._estimator import Estimator

__all__ = ["Estimator", "PodringError", "PodringWarning", "init_context", "stop_context"]
