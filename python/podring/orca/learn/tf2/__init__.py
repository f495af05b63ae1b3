"""Orca's estimator for Keras."""

from podring.orca.learn.tf2.estimator import Estimator

__all__ = ["Estimator"]
