"""Orca's other place for podring.Estimator."""

from podring import Estimator

__all__ = ["Estimator"]
