"""The nets as a model.py, with `--config net=NAME`. TensorFlow gets the same ones."""

from typing import Any

import keras
from keras import layers

from benchmarks.keras_nets.works import CATEGORIES, CROSS_BUCKETS, CROSSES, NUMBERS


def convnet(**compile_options: Any) -> Any:
    """Has the sizes of Keras's usual net for MNIST."""
    x = image = keras.Input((28, 28, 1), name="image")
    x = layers.Rescaling(1 / 255)(x)
    for channels in (32, 64):
        x = layers.MaxPooling2D()(layers.Conv2D(channels, 3, activation="relu")(x))
    x = layers.Dropout(0.5)(layers.Flatten()(x))
    model = keras.Model(image, layers.Dense(10, activation="softmax")(x))
    model.compile("adam", "sparse_categorical_crossentropy", **compile_options)
    return model


def wide_and_deep(**compile_options: Any) -> Any:
    numbers = keras.Input((NUMBERS,), name="numbers")
    crosses = keras.Input((CROSSES,), dtype="int32", name="crosses")
    ids = [keras.Input((), dtype="int32", name=f"category_{i}") for i in range(len(CATEGORIES))]
    wide = layers.Flatten()(layers.Embedding(CROSS_BUCKETS, 1)(crosses))
    embedded = [layers.Embedding(rows, 8)(x) for rows, x in zip(CATEGORIES, ids, strict=True)]
    deep = layers.Concatenate()([numbers, *embedded])
    for units in (100, 75, 50, 25):
        deep = layers.Dense(units, activation="relu")(deep)
    chance = layers.Dense(1, activation="sigmoid")(layers.Concatenate()([wide, deep]))
    model = keras.Model([numbers, crosses, *ids], chance)
    model.compile("adam", "binary_crossentropy", **compile_options)
    return model


NETS = {"convnet": convnet, "wide-and-deep": wide_and_deep}


def model_creator(config: dict[str, Any]) -> Any:
    return NETS[config["net"]]()
