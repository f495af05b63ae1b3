"""A Keras model that podring trains follows Keras's own train_on_batch."""

import keras
import numpy as np
import pytest
import torch
from keras import layers, optimizers

import podring
from podring._tracing import TraceError
from podring._tracing.keras_model import KerasModule
from podring._tracing.keras_optimizer import fault_of
from tests.keras_models import models

BATCH = 16


def without_decay_of_biases():
    optimizer = optimizers.AdamW(0.01, weight_decay=0.5, epsilon=1e-3)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    return optimizer


# The epsilons are large, so that their place in the arithmetic shows.
OPTIMIZERS = {
    "sgd": lambda: optimizers.SGD(
        optimizers.schedules.ExponentialDecay(0.05, 2, 0.5), momentum=0.9, nesterov=True
    ),
    "adam": lambda: optimizers.Adam(0.01, epsilon=1e-3, global_clipnorm=0.5),
    "adamw": without_decay_of_biases,
    "rmsprop": lambda: optimizers.RMSprop(0.003, momentum=0.5, epsilon=1e-3),
    "adagrad": lambda: optimizers.Adagrad(0.05, initial_accumulator_value=0.01, epsilon=1e-2),
}


def rows(arrays, start, stop):
    return keras.tree.map_structure(lambda array: array[start:stop], arrays)


def assert_follows_keras(create):
    """Keras takes the middle step of both models, so the optimizer's state goes both ways."""
    keras.utils.set_random_seed(0)
    (ours, inputs, targets), (theirs, _, _) = create(), create()
    theirs.set_weights(ours.get_weights())
    estimator = podring.Estimator.from_keras(ours)
    for start, stop in ((0, 48), (0, 16), (16, 48)):
        losses = []
        for first in range(start, stop, BATCH):
            theirs.reset_metrics()
            loss = theirs.train_on_batch(*rows((inputs, targets), first, first + BATCH))
            losses.append(np.ravel(loss)[0])
        batches = rows((inputs, targets), start, stop)
        if stop - start == BATCH:
            ours.train_on_batch(*batches)
            continue
        data = tuple(keras.tree.flatten(batches))
        (figures,) = estimator.fit(data, batch_size=BATCH, shuffle=False)
        assert figures["train_loss"] == pytest.approx(np.mean(losses), rel=1e-4)
        for mine, wanted in zip(ours.weights, theirs.weights, strict=True):
            np.testing.assert_allclose(mine, wanted, rtol=1e-3, atol=2e-5, err_msg=mine.path)
    assert int(ours.optimizer.iterations) == 6

    predictions = estimator.predict(tuple(keras.tree.flatten(inputs)))
    wanted = ours.predict(inputs, verbose=0)
    for mine, own in zip(*map(keras.tree.flatten, (predictions, wanted)), strict=True):
        np.testing.assert_allclose(mine, own, atol=1e-5)
    loss = ours.evaluate(inputs, targets, batch_size=BATCH, verbose=0, return_dict=True)["loss"]
    scores = estimator.evaluate(tuple(keras.tree.flatten((inputs, targets))), BATCH)
    assert scores["val_loss"] == pytest.approx(loss, rel=1e-4)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("net", [models.conv_net, models.wide_and_deep])
def test_optimizers(net, optimizer):
    assert_follows_keras(lambda: net(OPTIMIZERS[optimizer]()))


@pytest.mark.parametrize(
    "net",
    [
        models.residual_net,
        models.segmenter,
        models.two_heads,
        models.reader,
        models.tagger,
        models.subclass,
    ],
)
def test_layers_and_losses(net):
    assert_follows_keras(net)


@pytest.mark.parametrize("noise", [layers.Dropout, layers.SpatialDropout1D, layers.GaussianNoise])
def test_noise_is_drawn_anew_in_training_only(noise):
    model = keras.Sequential([keras.Input((2, 50)), layers.Dense(50), noise(0.2, seed=1)])
    model.compile(optimizers.SGD(0.0), "mse")
    inputs = np.ones((BATCH, 2, 50), "f4")
    data = (inputs, model.predict(inputs, verbose=0))
    estimator = podring.Estimator.from_keras(model)
    first, second = (epoch["train_loss"] for epoch in estimator.fit(data, 2, BATCH))
    expected = 0.04 if noise is layers.GaussianNoise else np.square(data[1]).mean() / 4
    assert first != second
    assert first == pytest.approx(expected, rel=0.2)
    assert estimator.evaluate(data)["val_loss"] < 1e-10


def test_a_layer_that_cannot_be_traced_is_named():
    turn = layers.RandomRotation(0.1, name="turn")
    model = keras.Sequential([keras.Input((4, 4, 1)), turn, layers.Flatten(), layers.Dense(5)])
    with pytest.raises(podring.InputError, match=r"in layer 'turn' \(RandomRotation\)"):
        podring.Estimator.from_keras(model).predict(models.images((4, 4, 1))[0])


def test_images_may_come_with_their_channels_first():
    model, images, _ = models.conv_net()
    module = KerasModule(model).eval()
    batch = torch.from_numpy(images)
    assert torch.equal(module(batch.movedim(-1, 1))["output"], module(batch)["output"])
    with pytest.raises(TraceError, match=r"expects samples of shape \(12, 12, 3\), not \(6, 24"):
        module(batch.reshape(-1, 6, 24, 3))


@pytest.mark.parametrize(
    ("optimizer", "fault"),
    [
        (optimizers.Nadam(), "not Nadam"),
        (optimizers.Adam(clipnorm=1.0), "clipnorm=1.0; use global_clipnorm"),
        (optimizers.Adam(clipvalue=1.0), "clipvalue"),
        (optimizers.Adam(amsgrad=True), "amsgrad"),
        (optimizers.SGD(use_ema=True), "use_ema"),
        (optimizers.SGD(weight_decay=0.1), "weight_decay in Keras's SGD"),
        (optimizers.SGD(gradient_accumulation_steps=2), "raise the batch size"),
        (optimizers.RMSprop(centered=True), "centered"),
    ],
)
def test_optimizers_that_are_not_honoured(optimizer, fault):
    assert fault in fault_of(optimizer)


def test_such_an_optimizer_stops_only_training():
    model, images, classes = models.conv_net("nadam")
    estimator = podring.Estimator.from_keras(model)
    assert estimator.predict(images).shape == (models.SAMPLES, 5)
    with pytest.raises(podring.InputError, match="not Nadam"):
        estimator.fit((images, classes))


class OwnStep(keras.Sequential):
    def train_step(self, data):
        return {}


@pytest.mark.parametrize(
    ("kind", "layer", "fault"),
    [
        (
            keras.Sequential,
            layers.Dense(1, kernel_constraint="non_neg"),
            "constraint on the kernel",
        ),
        (
            keras.Sequential,
            layers.Dense(1, dtype="mixed_float16", name="half"),
            "'half' .* float32",
        ),
        (keras.Sequential, layers.GRU(1, stateful=True), r"\(GRU\) is stateful"),
        (OwnStep, layers.Dense(1), "own train_step"),
    ],
)
def test_models_that_are_refused(kind, layer, fault):
    with pytest.raises(podring.InputError, match=fault):
        podring.Estimator.from_keras(kind([keras.Input((2, 3), batch_size=4), layer]))
