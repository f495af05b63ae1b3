"""The keywords of an estimator's methods, and the messages of the session that they fill."""

import contextlib
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypedDict

from podring._errors import InputError

# Of these, podring can honour only Orca's default.
ORCA_DEFAULTS = {
    "info": None,
    "initialization_hook": None,
    "num_steps": None,
    "profile": False,
    "reduce_results": True,
    "training_operator_cls": None,
}


class DataOptions(TypedDict, total=False):
    """How to read a URI or a table."""

    feature_cols: Sequence[str]
    label_cols: Sequence[str]
    categorical: str | Sequence[str]
    schema: str
    shape: str
    label_column: str | Sequence[str]
    inputs: Mapping[str, str | Sequence[str]]
    ignore_columns: str | Sequence[str]
    class_order: str
    resize: int | str | tuple[int, int]
    center_crop: int | str | tuple[int, int]
    image_folder: str
    normalize: str
    target: str
    time_column: str
    series_column: str
    window: int
    horizon: int


class FitOptions(DataOptions, total=False):
    """As the flags of `podring train`."""

    seed: int
    shuffle: bool
    drop_last: bool
    max_steps: int
    replicas: int
    engine: str
    precision: str
    wire_precision: str
    schedule: str
    warmup_epochs: float
    step_epochs: int
    gamma: float
    plateau_patience: int
    min_lr: float
    clip_norm: float
    freeze: str | Sequence[str]
    crop: int
    flip: bool
    erase: float
    random_resized_crop: int
    min_crop_area: float
    color_jitter: float | Sequence[float]
    validation_split: float | str
    keep_best: bool
    patience: int
    monitor: str
    checkpoint_dir: str
    checkpoint_every: int | str
    checkpoint_keep: int


def checked(options: Mapping[str, object], known: Collection[str]) -> dict[str, Any]:
    """Those that are known and set. Any other that would have an effect is refused."""
    for name, value in options.items():
        if name in ORCA_DEFAULTS:
            if value is not ORCA_DEFAULTS[name]:
                raise InputError(f"podring cannot honour {name}; leave it out")
        elif name not in known:
            others = f"; it takes {', '.join(known)}" if known else ""
            raise InputError(f"{name} is no option of this method{others}")
    given = {name: value for name, value in options.items() if name in known and value is not None}
    for name in given.keys() & {"resize", "center_crop", "shape"}:
        sizes = given[name]
        given[name] = "x".join(map(str, sizes)) if isinstance(sizes, list | tuple) else str(sizes)
    return given


def listed(columns: str | Sequence[object]) -> list[str]:
    return [columns] if isinstance(columns, str) else [str(column) for column in columns]


def fill(message: Any, options: Mapping[str, Any]) -> Any:
    """Sets the fields of a Data or a Training, and returns it. A bad value is refused by name."""
    for keyword, given in options.items():
        if given is None:
            continue
        try:
            message.MergeFrom(type(message)(**_fields_for(keyword, given, message.DESCRIPTOR)))
        except (AttributeError, OverflowError, TypeError, ValueError) as error:
            wanted = _wanted_by(keyword, message.DESCRIPTOR)
            raise InputError(f"{keyword} must be {wanted}, not {given!r}") from error
    return message


def _fields_for(keyword: str, given: Any, descriptor: Any) -> dict[str, object]:
    if isinstance(given, os.PathLike):
        given = os.fspath(given)
    if keyword == "validation_split":
        last = isinstance(given, str) and given.lower().startswith("last:")
        return {keyword: float(given[5:] if last else given), "validation_last": last}
    if keyword == "checkpoint_every":
        is_time = isinstance(given, str) and not given.isdigit()
        return {"checkpoint_time": given} if is_time else {"checkpoint_steps": int(given)}
    if keyword == "normalize":
        return {keyword: _normalization(given)}
    if keyword == "inputs":
        return {keyword: [{"name": name, "columns": listed(of)} for name, of in given.items()]}
    if keyword == "label_column":
        return {keyword: ",".join(listed(given if isinstance(given, Sequence) else [given]))}
    if keyword == "color_jitter":
        numbers = given.split(",") if isinstance(given, str) else given
        return {keyword: list(map(float, numbers)) if isinstance(numbers, Sequence) else [numbers]}
    if keyword in ("ignore_columns", "categorical", "freeze"):
        return {
            keyword: list(filter(None, given.split(",")))
            if isinstance(given, str)
            else listed(given)
        }
    field = descriptor.fields_by_name[keyword]
    if field.enum_type is not None:
        return {keyword: given.upper().replace("-", "_")}
    if field.type == field.TYPE_BOOL:
        return {keyword: bool(given)}
    return {keyword: given}


def _normalization(text: str) -> dict[str, object]:
    mean, slash, std = text.partition("/")
    if not slash and text.lower() != "given":
        return {"kind": text.upper()}
    numbers = ([float(number) for number in part.split(",")] for part in (mean, std))
    return {"kind": "GIVEN", "mean": next(numbers), "std": next(numbers)}


def _wanted_by(keyword: str, descriptor: Any) -> str:
    special = {
        "normalize": "'auto', 'none', 'standard', or MEAN/STD as in '0.29/0.35'",
        "inputs": "such as {'parameter': ['column', ...]}",
        "checkpoint_every": "a number of steps, or a time such as '30s'",
        "validation_split": "a fraction, or such as 'last:0.1'",
    }
    with contextlib.suppress(KeyError):
        return special[keyword]
    field = descriptor.fields_by_name[keyword]
    if field.enum_type is not None:
        names = (value.name.lower().replace("_", "-") for value in field.enum_type.values)
        return f"one of {', '.join(map(repr, names))}"
    kinds = {field.TYPE_DOUBLE: "a number", field.TYPE_STRING: "text"}
    return kinds.get(field.type, "a whole number within range")
