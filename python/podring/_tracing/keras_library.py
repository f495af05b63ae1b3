"""Keras on its PyTorch backend, whichever backend the user's process has chosen."""

from __future__ import annotations

import contextlib
import functools
import importlib
import json
import os
import re
import sys
import warnings
from collections.abc import Iterator, MutableMapping
from types import ModuleType
from typing import Any

from .errors import TraceError

ON_TORCH = "set KERAS_BACKEND=torch before Keras is imported, and write it with keras.ops"

# A backend is chosen once for each import of Keras. These modules are a second import.
_second_import: dict[str, ModuleType] = {}


def is_keras_model(value: object) -> bool:
    return any(_is_in_keras(cls) and cls.__name__ == "Model" for cls in type(value).__mro__)


def built_in_name(value: Any) -> str:
    """That of a function of Keras, or of the class of one of its objects. Empty for the user's."""
    named = value if hasattr(value, "__qualname__") else type(value)
    return str(named.__name__) if _is_in_keras(named) else ""


def _is_in_keras(named: Any) -> bool:
    return str(named.__module__).startswith("keras.")


def users_keras() -> Any:
    try:
        keras = importlib.import_module("keras")
    except ModuleNotFoundError as error:
        raise TraceError(f"{sys.executable} has no module {error.name}; install keras") from None
    if not keras.__version__.startswith("3."):
        raise TraceError(f"podring needs Keras 3, not {keras.__version__}; upgrade it")
    return keras


@contextlib.contextmanager
def replaced(table: MutableMapping[str, Any], entries: dict[str, Any]) -> Iterator[None]:
    before = {key: table[key] for key in entries if key in table}
    table.update(entries)
    try:
        yield
    finally:
        for key in entries.keys() - before.keys():
            del table[key]
        table.update(before)


@contextlib.contextmanager
def torch_keras() -> Iterator[Any]:
    """Keras imports parts of itself as it runs, so its objects work only within the `with`."""
    with contextlib.ExitStack() as stack:
        if users_keras().backend.backend() != "torch":
            stack.enter_context(_swapped_modules())
        keras = users_keras()
        if keras.config.is_traceback_filtering_enabled():
            keras.config.disable_traceback_filtering()
            stack.callback(keras.config.enable_traceback_filtering)
        stack.enter_context(keras.device("cpu"))
        yield keras


@contextlib.contextmanager
def _swapped_modules() -> Iterator[None]:
    def take_out() -> dict[str, ModuleType]:
        names = [name for name in list(sys.modules) if name.partition(".")[0] == "keras"]
        return {name: sys.modules.pop(name) for name in names}

    users = take_out()
    sys.modules.update(_second_import)
    try:
        with replaced(os.environ, {"KERAS_BACKEND": "torch"}):
            yield
    finally:
        _second_import.update(take_out())
        sys.modules.update(users)


def config_of(value: Any) -> str:
    """The JSON from which Keras builds an object of the user's."""
    saving = users_keras().src.saving.serialization_lib
    with saving.ObjectSharingScope(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        text = json.dumps(saving.serialize_keras_object(value))
    # Keras marks a shared object with its address, which would differ from run to run.
    addresses: dict[str, int] = {}
    number = functools.partial(_numbered, addresses)
    return re.sub(r'(?<="shared_object_id": )\d+', number, text)


def _numbered(numbers: dict[str, int], match: re.Match[str]) -> str:
    return str(numbers.setdefault(match[0], len(numbers) + 1))


def from_config(keras: Any, config: str, *, compiled: bool = False) -> Any:
    parsed = json.loads(config)
    if not compiled and isinstance(parsed, dict):
        parsed.pop("compile_config", None)
    with keras.src.saving.serialization_lib.ObjectSharingScope():
        return keras.saving.deserialize_keras_object(parsed)


def on_torch(value: Any, what: str) -> Any:
    """An object of the user's, or else its like in the second import, without its weights."""
    backend = users_keras().backend.backend()
    if backend == "torch":
        return value
    fault = f"{what} is your own code, and Keras runs on {backend} here; {ON_TORCH}"
    if not (built_in_name(value) or isinstance(value, str)):
        raise TraceError(fault)
    config = config_of(value)
    with torch_keras() as keras:
        try:
            return from_config(keras, config)
        except Exception as error:
            raise TraceError(f"a part of {fault}") from error
