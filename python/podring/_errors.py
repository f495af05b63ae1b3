"""How the package refuses and warns."""

import inspect
import os
import warnings
from pathlib import Path


class PodringError(Exception):
    """A refusal or a failed job. Its one line gives the cause and the fix."""


class InputError(PodringError, ValueError):
    """An argument, the model or the data is at fault."""


class MissingFileError(PodringError, FileNotFoundError):
    pass


class ExistingFileError(PodringError, FileExistsError):
    pass


class AccessError(PodringError, PermissionError):
    pass


class DivergenceError(PodringError, FloatingPointError):
    """The loss or the weights have become NaN or infinite."""


class PodringWarning(UserWarning):
    """The work goes on, but not quite as it was asked for."""


def warn(message: str) -> None:
    """Warns at the line that called into the package."""
    package = Path(__file__).parent
    inside = (package in Path(frame.filename).parents for frame in inspect.stack(context=0))
    level = next((depth for depth, ours in enumerate(inside, 1) if not ours), 1)
    warnings.warn(message, PodringWarning, stacklevel=level)


def local_path(name: str, path: str | os.PathLike[str]) -> Path:
    """The path that the argument `name` gives, which must not be on a server."""
    text = os.fspath(path).removeprefix("file://")
    if "://" in text:
        raise InputError(f"{name} must be a path on this machine or on a volume, not a URI")
    return Path(text).absolute()
