"""Keras with TensorFlow as the user's backend, and Orca's estimator on Spark's DataFrames."""

import json
import math
import os
import subprocess
import sys

import numpy as np
import pytest

import podring
from podring.orca import OrcaContext, init_orca_context, stop_orca_context

os.environ["KERAS_BACKEND"] = "tensorflow"

import keras
import tensorflow as tf
from keras import layers

from podring.orca.learn import tf2

# Keras's tensors predate NumPy's keyword `copy`.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.integers(256, size=(256, 8, 8, 3)).astype(np.float32)
CLASSES = IMAGES.mean(axis=(1, 2)).argmax(1)
METRICS = ["accuracy", "AUC", "Precision", "Recall"]


def convnet(config=None, regularizer=None):
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((8, 8, 3)),
            layers.Rescaling(1 / 128, -1),
            layers.Conv2D(4, 3, padding="same", use_bias=False),
            layers.BatchNormalization(momentum=0.8),
            layers.ReLU(),
            layers.AveragePooling2D(2),
            layers.Flatten(),
            layers.Dense(3, activation="softmax", kernel_regularizer=regularizer),
        ]
    )
    optimizer = keras.optimizers.Adam(0.01)
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def test_an_exported_model_has_the_reported_accuracy(train, bin_dir, tmp_path, monkeypatch):
    monkeypatch.setenv("PODRING_PYTHON", sys.executable)
    convnet(regularizer="l2").save(tmp_path / "start.keras")
    test = IMAGES[200:], CLASSES[200:]
    splits = {"x_train": IMAGES[:200], "y_train": CLASSES[:200]}
    np.savez(tmp_path / "data.npz", **splits, x_test=test[0], y_test=test[1])
    output = train(
        *("--model", tmp_path / "start.keras", "--data", tmp_path / "data.npz"),
        *("--epochs", 15, "--num-executors", 2),
    )
    export = [bin_dir / "podring", "export", "--model", output, "--output", tmp_path / "end.keras"]
    subprocess.run(export, check=True, timeout=300)

    summary = json.loads((output / "summary.json").read_text())
    loss, accuracy = keras.saving.load_model(tmp_path / "end.keras").evaluate(*test, verbose=0)
    assert keras.backend.backend() == "tensorflow"
    assert summary["test_accuracy"] > 0.6
    assert (loss, accuracy) == pytest.approx((summary["test_loss"], summary["test_accuracy"]), 1e-4)


def test_from_keras_follows_tensorflow_which_can_then_go_on(tmp_path):
    podring.init_context(cores=1)
    ours, theirs = convnet(), convnet()
    batches = tf.data.Dataset.from_tensor_slices((IMAGES, CLASSES)).batch(64)
    options = {"epochs": 2, "validation_data": batches, "shuffle": False}

    def hooks(name):
        halving = keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)
        return [halving, keras.callbacks.TensorBoard(tmp_path / name)]

    estimator = podring.Estimator.from_keras(ours)
    estimator.fit(batches, batch_size=64, callbacks=hooks("ours"), **options)
    theirs.fit(batches, callbacks=hooks("theirs"), verbose=0, **options)
    logged = [scalars_in(tmp_path / name) for name in ("ours", "theirs")]
    assert ("validation", "epoch_accuracy", 1) in logged[0]
    assert logged[0] == pytest.approx(logged[1], abs=1e-3)
    np.testing.assert_allclose(estimator.predict(IMAGES), ours(IMAGES), atol=1e-5)

    for model in (ours, theirs):
        model.fit(batches, shuffle=False, verbose=0)
    for mine, other in zip(ours.get_weights(), theirs.get_weights(), strict=True):
        np.testing.assert_allclose(mine, other, atol=2e-4)


def scalars_in(folder):
    return {
        (file.parent.name, value.tag, event.step): float(tf.make_ndarray(value.tensor))
        for file in folder.glob("*/events*")
        for event in tf.compat.v1.train.summary_iterator(str(file))
        for value in event.summary.value
        if value.metadata.plugin_data.plugin_name == "scalars"
    }


def test_datasets_that_podring_cannot_store_are_refused():
    podring.init_context(cores=1)
    estimator = podring.Estimator.from_keras(convnet)
    samples = tf.data.Dataset.from_tensor_slices((IMAGES, CLASSES))
    for data, message in (
        (samples, "call its batch"),
        (samples.batch(8).repeat(), "leave out its repeat"),
        (samples.map(lambda x, y: (x, y, 1.0)).batch(8), "sample weights"),
    ):
        with pytest.raises(podring.InputError, match=message):
            estimator.fit(data)


def test_orcas_creator_of_datasets_gets_both_configs():
    def data_creator(config, batch_size):
        samples = tf.data.Dataset.from_tensor_slices((IMAGES, CLASSES))
        return samples.take(config["samples"]).repeat(config["repeat"]).batch(batch_size)

    podring.init_context(cores=1)
    estimator = tf2.Estimator.from_keras(model_creator=convnet, config={"samples": 96, "repeat": 1})
    assert estimator.fit(data_creator, steps_per_epoch=3)["steps"] == 3
    with pytest.warns(podring.PodringWarning, match="its first 3 batches"):
        estimator.fit(data_creator, steps_per_epoch=3, data_config={"repeat": None})
    assert int(estimator.get_model().optimizer.iterations) == 6


def recommender(config):
    keras.utils.set_random_seed(0)
    user, item = (keras.Input((), dtype="int32") for _ in range(2))
    age = keras.Input((1,))

    def embedded():
        return [layers.Embedding(config[n], 8)(x) for n, x in (("users", user), ("items", item))]

    deep = layers.Dense(16, activation="relu")(layers.Concatenate()([*embedded(), age]))
    both = layers.Concatenate()([layers.Multiply()(embedded()), layers.Dropout(0.1)(deep)])
    model = keras.Model([user, item, age], layers.Dense(1, activation="sigmoid")(both))
    model.compile(keras.optimizers.Adam(0.02), keras.losses.BinaryCrossentropy(), metrics=METRICS)
    return model


def test_a_recommender_on_a_spark_dataframe(tmp_path, request):
    from pyspark.ml.linalg import Vectors

    init_orca_context(cluster_mode="local", cores=1)
    request.addfinalizer(stop_orca_context)
    pairs = [(user, item) for user in range(40) for item in range(30)]
    rows = [(u, i, Vectors.dense([u / 40]), float(u % 3 == i % 3)) for u, i in pairs]
    features = ["user", "item", "age"]
    frame = OrcaContext.get_spark_session().createDataFrame(rows, [*features, "label"])
    training, test = frame.randomSplit([0.8, 0.2], seed=1)
    columns = {"feature_cols": features, "label_cols": ["label"], "batch_size": 64}

    estimator = tf2.Estimator.from_keras(
        model_creator=recommender, config={"users": 40, "items": 30}
    )
    history = estimator.fit(
        training,
        epochs=8,
        steps_per_epoch=math.ceil(training.count() / 64),
        validation_data=test,
        validation_steps=math.ceil(test.count() / 64),
        **columns,
    )
    assert len(history["loss"]) == 8
    assert history["val_AUC"][-1] > 0.95
    scores = estimator.evaluate(test, **columns)
    estimator.save(tmp_path / "net.h5")

    loaded = tf2.Estimator.from_keras()
    loaded.load(tmp_path / "net.h5")
    predicted = loaded.predict(test, feature_cols=features).collect()
    inputs = [np.array([row[name] for row in predicted]) for name in features]
    labels = np.array([[row.label] for row in predicted])
    model = keras.saving.load_model(tmp_path / "net.h5")
    model.compile(loss="binary_crossentropy", metrics=METRICS)  # HDF5 loses their names.
    np.testing.assert_allclose([row.prediction for row in predicted], model(inputs), atol=1e-5)
    theirs = model.evaluate(inputs, labels, batch_size=len(labels), verbose=0, return_dict=True)
    # Keras's AUC is an estimate.
    assert scores == pytest.approx({f"validation_{n}": v for n, v in theirs.items()}, abs=5e-3)
