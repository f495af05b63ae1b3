"""The time, as the Kubernetes API writes it."""

from datetime import UTC, datetime


def now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def precise_now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
