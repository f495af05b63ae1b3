"""podring's estimator for Keras behind the signatures of Orca's."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import keras

from podring._errors import InputError, local_path, warn
from podring._estimator import DEFAULT_BATCH_SIZE, Predictions, StrPath
from podring._keras import KerasEstimator, made_model
from podring._keras_data import is_endless, is_tf_dataset, readable
from podring._keras_files import model_in
from podring._tables import Table, is_spark, is_table
from podring._training import Figures
from podring.orca.learn.pytorch.estimator import refuse_callbacks

__all__ = ["Estimator"]


class Pass(NamedTuple):
    """One pass over some data."""

    data: object
    drops_last: bool = False  # Whether the script's count of steps leaves out a short last batch.


class Estimator(KerasEstimator):
    """Arguments come in Orca's order and have Orca's meaning. podring's keywords may follow.

    An argument that podring cannot honour is refused, unless it has Orca's default.
    """

    _compile_args_creator: Callable[[Any], Mapping[str, Any]] | None = None

    @classmethod
    def from_keras(  # type: ignore[override]
        cls,
        *,
        model_creator: Callable[[Any], Any] | None = None,
        config: Any = None,
        verbose: bool = False,
        workers_per_node: int = 1,
        compile_args_creator: Callable[[Any], Mapping[str, Any]] | None = None,
        backend: str = "spark",
        cpu_binding: bool = False,
        log_to_driver: bool = True,
        model_dir: StrPath | None = None,
        overwrite: bool = False,
        **others: object,
    ) -> Self:
        """Without a `model_creator`, `load` gives the model.

        `backend`, `verbose` and `log_to_driver` choose among Orca's engines and logs; podring has
        one of each.
        """
        _refuse(cpu_binding=cpu_binding or None, **others)
        if backend not in ("spark", "ray", "tf2", "horovod"):
            raise InputError(f"backend must be 'spark', 'ray' or 'horovod', not {backend!r}")
        self = cls()
        self._config = {} if config is None else config
        self._compile_args_creator = compile_args_creator
        self._place(model_dir, overwrite, workers_per_node)
        if model_creator is not None:
            self._adopt(made_model(model_creator, self._config))
        return self

    def fit(  # type: ignore[override]
        self,
        data: object,
        epochs: int = 1,
        batch_size: int = DEFAULT_BATCH_SIZE,
        verbose: int | str = 1,
        callbacks: Sequence[object] | None = None,
        validation_data: object = None,
        class_weight: Mapping[int, float] | None = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_freq: int = 1,
        data_config: Mapping[str, Any] | None = None,
        feature_cols: Sequence[str] | None = None,
        label_cols: Sequence[str] | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        """Trains from `initial_epoch` up to `epochs`. Returns Keras's history, with its params."""
        _refuse(
            class_weight=class_weight,
            validation_freq=None if validation_freq == 1 else validation_freq,
        )
        if not 0 <= initial_epoch < epochs:
            raise InputError(
                f"epochs counts from the start of training, so it must be above "
                f"initial_epoch={initial_epoch}, not {epochs}"
            )
        training = self._pass(data, batch_size, data_config, "steps_per_epoch", steps_per_epoch)
        if validation_data is not None:
            validation_data = self._pass(
                validation_data, batch_size, data_config, "validation_steps", validation_steps
            ).data
        options |= {"feature_cols": feature_cols, "label_cols": label_cols}
        if training.drops_last:
            options.setdefault("drop_last", True)
        figures = self._fit(
            training.data,
            epochs - initial_epoch,
            batch_size,
            validation_data,
            callbacks,
            options,
            initial_epoch=initial_epoch,
        )
        steps = figures[0]["batch_count"] if figures else 0
        return {"verbose": verbose, "epochs": epochs, "steps": steps, **self._model.history.history}

    def evaluate(
        self,
        data: object,
        batch_size: int = DEFAULT_BATCH_SIZE,
        num_steps: int | None = None,
        verbose: int | str = 1,
        sample_weight: object = None,
        callbacks: Sequence[object] | None = None,
        data_config: Mapping[str, Any] | None = None,
        feature_cols: Sequence[str] | None = None,
        label_cols: Sequence[str] | None = None,
        **options: Any,
    ) -> Figures:
        """Returns validation_loss, and each metric under such a name as validation_accuracy."""
        _refuse(sample_weight=sample_weight)
        refuse_callbacks(callbacks)
        options |= {"feature_cols": feature_cols, "label_cols": label_cols}
        data = self._pass(data, batch_size, data_config, "num_steps", num_steps).data
        figures = super().evaluate(data, batch_size, **options)
        del figures["num_samples"]
        figures = {"loss": figures.pop("val_loss"), **figures}
        return {f"validation_{name}": value for name, value in figures.items()}

    def predict(
        self,
        data: object,
        batch_size: int | None = DEFAULT_BATCH_SIZE,
        verbose: int | str = 1,
        steps: int | None = None,
        callbacks: Sequence[object] | None = None,
        data_config: Mapping[str, Any] | None = None,
        feature_cols: Sequence[str] | None = None,
        output_cols: Sequence[str] | None = None,
        **options: Any,
    ) -> Predictions | Table:
        _refuse(output_cols=output_cols)
        refuse_callbacks(callbacks)
        batch_size = batch_size or DEFAULT_BATCH_SIZE
        options["feature_cols"] = feature_cols
        data = self._pass(data, batch_size, data_config, "steps", steps).data
        return super().predict(data, batch_size, **options)

    def save(
        self,
        filepath: StrPath,
        overwrite: bool = True,
        include_optimizer: bool = True,
        save_format: str | None = None,
        signatures: object = None,
        options: object = None,
    ) -> str:
        """As in Keras 3, the name decides the format: HDF5 for .h5, and else Keras's own."""
        named = "h5" if str(filepath).endswith((".h5", ".hdf5")) else "keras"
        _refuse(
            include_optimizer=None if include_optimizer else False,
            save_format=None if save_format == named else save_format,
            signatures=signatures,
            options=options,
        )
        if not overwrite and local_path("filepath", filepath).exists():
            raise InputError(f"{filepath} exists; pass overwrite=True, or another path")
        return super().save(filepath, overwrite=True)

    def load(
        self,
        filepath: StrPath,
        custom_objects: Mapping[str, Any] | None = None,
        compile: bool = True,
    ) -> None:
        """Without a model_creator, the model itself comes from the file too."""
        if self._model is None:
            path = local_path("filepath", filepath)
            self._adopt(model_in(path, custom_objects, compiled=compile))
        super().load(filepath)

    def save_weights(
        self, filepath: StrPath, overwrite: bool = True, save_format: str | None = None
    ) -> str:
        """Writes what `save` does, since `load_weights` takes that."""
        return self.save(filepath, overwrite, save_format=save_format)

    def load_weights(self, filepath: StrPath, by_name: bool = False) -> None:
        _refuse(by_name=by_name or None)
        super().load(filepath)

    def get_model(self, set_weights: bool = True, *, raw_input: bool | None = False) -> Any:
        _refuse(set_weights=None if set_weights else False)
        return super().get_model(raw_input=raw_input)

    def _adopt(self, model: Any) -> None:
        if self._compile_args_creator is not None and not model.compiled:
            model.compile(**self._compile_args_creator(self._config))
        super()._adopt(model)

    def _pass(
        self,
        data: Any,
        batch_size: int,
        data_config: Mapping[str, Any] | None,
        name: str,
        steps: int | None,
    ) -> Pass:
        """Runs a creator of data. `steps`, the argument `name`, must amount to all of the data."""
        if callable(data):
            config = {**self._config, **(data_config or {}), "batch_size": batch_size}
            data = data(config, batch_size)
        elif data_config:
            raise InputError("data_config is for a function that creates the data")
        if steps is None:
            return Pass(data)
        if is_tf_dataset(data) and is_endless(data):
            warn(f"the dataset repeats, so podring takes its first {steps} batches for all of it")
            return Pass(data.take(steps))
        if isinstance(data := readable(data), Iterator):
            batches = list(data)
            data, samples = iter(batches), sum(map(_count, batches))
        else:
            samples = _count(data)
        whole, begun = samples // batch_size, math.ceil(samples / batch_size)
        # A DataFrame with random rows may have had a few more when the script counted them.
        if not whole <= steps <= begun + is_spark(data):
            raise InputError(
                f"podring cannot honour {name}={steps}, because it goes through all of the data, "
                f"which has {begun} batches of {batch_size}; leave it out"
            )
        return Pass(data, drops_last=steps < begun)


def _count(data: Any) -> int:
    """The samples of a table, or of arrays."""
    if is_table(data):
        return int(data.count() if is_spark(data) else len(data))
    first = keras.tree.flatten(data)[0]
    if not hasattr(first, "shape"):
        raise InputError("podring goes through all of this data; leave out the count of its steps")
    return len(first)


def _refuse(**arguments: object) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise InputError(f"podring cannot honour {name}; leave it out")
