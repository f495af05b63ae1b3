"""The keywords of an estimator's methods that are podring's flags, or that only Orca had."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypedDict

from podring._errors import PodringError

NO_CALLBACKS = (
    "executors have no Python to run callbacks; fit returns each epoch's figures, and takes "
    "max_steps, keep_best and patience"
)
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
    clip_norm: float
    freeze: str | Sequence[str]
    crop: int
    flip: bool
    erase: float
    random_resized_crop: int
    min_crop_area: float
    color_jitter: float | Sequence[float]
    validation_split: float
    keep_best: bool
    patience: int
    monitor: str
    checkpoint_dir: str
    checkpoint_every: int | str
    checkpoint_keep: int


def checked(options: Mapping[str, object], known: Collection[str]) -> dict[str, Any]:
    """Those that are known and set. Any other that would have an effect is refused."""
    for name, value in options.items():
        if name == "callbacks":
            if value:
                callbacks = value if isinstance(value, list | tuple) else [value]
                names = ", ".join(type(callback).__name__ for callback in callbacks)
                raise PodringError(f"podring cannot honour {names}: {NO_CALLBACKS}")
        elif name in ORCA_DEFAULTS:
            if value is not ORCA_DEFAULTS[name]:
                raise PodringError(f"podring cannot honour {name}; leave it out")
        elif name not in known:
            others = f"; it takes {', '.join(known)}" if known else ""
            raise PodringError(f"{name} is no option of this method{others}")
    given = {name: value for name, value in options.items() if name in known and value is not None}
    for name, separator in (("resize", "x"), ("center_crop", "x"), ("color_jitter", ",")):
        if isinstance(numbers := given.get(name), list | tuple):
            given[name] = separator.join(map(str, numbers))
    return given
