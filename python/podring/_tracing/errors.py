"""Says in one line why a model cannot be traced."""

from __future__ import annotations

import contextlib
import logging
import os
import sys
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path

import torch


class TraceError(Exception):
    """Why a model cannot be trained, in one line."""


def describe(error: BaseException) -> str:
    """The first line of an error, after the last line of the user's own code that led to it."""
    text = str(error).strip().partition("\n")[0]
    kind = type(error).__name__
    if kind == "GuardOnDataDependentSymNode":
        text = "what it does depends on a tensor's values; use torch.where in place of the `if`"
    elif not isinstance(error, TraceError):
        text = f"{kind}: {text}"
    libraries: tuple[str, ...] = (
        "<",
        *(str(Path(m.__file__ or "").parent) for m in (torch, contextlib)),
    )
    if (keras := sys.modules.get("keras")) is not None:
        libraries += (str(Path(str(keras.__file__)).parent),)
    tracer = Path(__file__).parent
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if Path(frame.filename).parent != tracer and not frame.filename.startswith(libraries):
            return f"{Path(frame.filename).name}, line {frame.lineno}: {text}"
    return text


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """torch.export logs and prints its failures at length before it raises them."""
    logging.disable(logging.CRITICAL)
    try:
        with (
            Path(os.devnull).open("w") as nowhere,
            contextlib.redirect_stderr(nowhere),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logging.NOTSET)
