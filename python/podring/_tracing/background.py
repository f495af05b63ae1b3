"""Runs a part of the tracing on another core."""

from __future__ import annotations

import contextlib
import json
import os
import signal
from collections.abc import Callable, Iterator
from typing import Any


@contextlib.contextmanager
def in_background(work: Callable[[], Any]) -> Iterator[Callable[[], Any]]:
    """Gives a function that waits for the result, which is None if the work has failed.

    The work runs in a fork, so its side effects are lost, and no other thread may be running.
    """
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            with os.fdopen(writing, "w") as pipe:
                pipe.write(json.dumps(work()))
        finally:
            os._exit(0)
    os.close(writing)
    try:
        with os.fdopen(reading) as pipe:
            yield lambda: json.loads(pipe.read() or "null")
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
