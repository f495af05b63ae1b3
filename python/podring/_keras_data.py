"""Keras's and TensorFlow's datasets, as iterators of batches."""

from __future__ import annotations

import sys
from typing import Any

import keras

from podring._errors import (
    InputError,
)


def readable(data: Any) -> Any:
    """Keras's and TensorFlow's datasets as iterators of batches. Other data stays as it is."""
    if callable(data):
        return lambda config, batch_size: readable(data(config, batch_size))
    if is_tf_dataset(data):
        if is_endless(data):
            raise InputError("podring stores one pass of a dataset; leave out its repeat()")
        if data.element_spec and _is_unbatched(data):
            raise InputError("the dataset gives single samples; call its batch()")
        return map(_without_weights, data.as_numpy_iterator())
    if isinstance(data, keras.utils.PyDataset):
        if data.num_batches is None:
            raise InputError("podring stores one pass of a dataset; give it a __len__")
        return (_without_weights(data[index]) for index in range(data.num_batches))
    return data


def is_tf_dataset(data: object) -> bool:
    tensorflow = sys.modules.get("tensorflow")
    return tensorflow is not None and isinstance(data, tensorflow.data.Dataset)


def is_endless(dataset: Any) -> bool:
    return bool(dataset.cardinality() == sys.modules["tensorflow"].data.INFINITE_CARDINALITY)


def _is_unbatched(dataset: Any) -> bool:
    return any(spec.shape.rank == 0 for spec in keras.tree.flatten(dataset.element_spec))


def _without_weights(batch: Any) -> Any:
    if isinstance(batch, tuple) and len(batch) == 3:
        raise InputError("podring cannot honour sample weights; give batches of (inputs, targets)")
    return batch
