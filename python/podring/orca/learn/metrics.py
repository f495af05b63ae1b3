"""Orca's place for podring.metrics."""

from podring.metrics import *  # noqa: F403
