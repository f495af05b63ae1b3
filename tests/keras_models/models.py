"""Small Keras models, each with data for a few steps. They build on any backend."""

import keras
import numpy as np
from keras import layers, regularizers

SAMPLES = 48


def images(shape, classes=5):
    draw = np.random.default_rng(1)
    return draw.normal(size=(SAMPLES, *shape)).astype("f4"), draw.integers(classes, size=SAMPLES)


def conv_net(optimizer="adam", dropout=0.0):
    model = keras.Sequential(
        [
            keras.Input((12, 12, 3)),
            layers.Rescaling(0.5),
            layers.Conv2D(8, 3, padding="same", use_bias=False),
            layers.BatchNormalization(momentum=0.9),
            layers.Activation("relu"),
            layers.MaxPooling2D(),
            layers.Conv2D(6, 3, activation="relu"),
            layers.Flatten(),
            layers.Dropout(dropout),
            layers.Dense(16, activation="relu"),
            layers.Dense(5, activation="softmax"),
        ]
    )
    model.compile(optimizer, "sparse_categorical_crossentropy")
    return model, *images((12, 12, 3))


def wide_and_deep(optimizer="adam"):
    user, item = keras.Input((1,), name="user"), keras.Input((), dtype="int32", name="item")
    numbers = keras.Input((4,), name="numbers")
    users = layers.Embedding(20, 8, embeddings_regularizer=regularizers.L2(0.01))(user)
    deep = layers.Concatenate()([layers.Flatten()(users), layers.Embedding(30, 4)(item), numbers])
    deep = layers.Dense(16, use_bias=False, kernel_regularizer=regularizers.L1L2(0.01, 0.02))(deep)
    deep = layers.ReLU()(layers.BatchNormalization(momentum=0.8)(deep))
    deep = layers.Dense(1, activity_regularizer="l2", bias_regularizer="l2")(deep)
    chance = layers.Activation("sigmoid")(layers.Add()([deep, layers.Embedding(30, 1)(item)]))
    model = keras.Model([user, item, numbers], chance)
    model.compile(optimizer, "binary_crossentropy")
    draw = np.random.default_rng(2)
    inputs = [
        draw.integers(20, size=(SAMPLES, 1)),
        draw.integers(30, size=SAMPLES),
        draw.normal(size=(SAMPLES, 4)).astype("f4"),
    ]
    return model, inputs, draw.integers(2, size=SAMPLES)


def residual_net():
    """With uneven margins, a gate on the channels, and one-hot targets."""
    image = keras.Input((10, 8, 2))
    x = layers.Conv2D(8, 3, strides=2, padding="same", activation="swish")(image)
    y = layers.SeparableConv2D(8, 3, padding="same", depth_multiplier=2)(x)
    gate = layers.Conv2D(8, 1, activation="sigmoid")(layers.GlobalAvgPool2D(keepdims=True)(y))
    x = layers.LeakyReLU()(x + layers.Multiply()([y, gate]))
    x = layers.Concatenate()([x, layers.DepthwiseConv2D(3, padding="same", dilation_rate=2)(x)])
    x = layers.AveragePooling2D(3, 1, "same")(layers.ZeroPadding2D(((0, 1), (2, 0)))(x))
    x = layers.GlobalMaxPooling2D()(layers.MaxPooling2D(2, padding="same")(x))
    model = keras.Model(image, layers.Dense(5)(x))
    loss = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.1)
    model.compile(keras.optimizers.SGD(0.1), loss)
    inputs, classes = images((10, 8, 2))
    return model, inputs, np.eye(5, dtype="f4")[classes]


def segmenter():
    model = keras.Sequential(
        [
            keras.Input((8, 8, 1)),
            layers.Conv2D(4, 2, strides=4, activation="tanh"),
            layers.Conv2DTranspose(4, 3, strides=2, padding="same"),
            layers.UpSampling2D(interpolation="bilinear"),
            layers.Conv2D(3, 1, activation="softmax"),
        ]
    )
    model.compile(keras.optimizers.SGD(0.1), "categorical_crossentropy")
    masks = np.random.default_rng(3).integers(3, size=(SAMPLES, 8, 8))
    return model, images((8, 8, 1))[0], np.eye(3, dtype="f4")[masks]


class Gain(layers.Layer):
    def build(self, shape):
        self.gain = self.add_weight(shape=shape[-1:], initializer="ones")

    def call(self, x):
        self.add_loss(0.1 * keras.ops.sum(self.gain**2))
        return x * self.gain


def two_heads():
    """With a layer and a loss that have no stand-in, a frozen layer, and adapted statistics."""
    series, _ = images((6, 3))
    normalization = layers.Normalization()
    normalization.adapt(series * 2 + 1)
    given = keras.Input((6, 3))
    x = layers.Conv1D(4, 2, padding="causal", trainable=False)(normalization(given))
    x = layers.Conv1D(4, 2, activation="gelu")(Gain()(layers.LayerNormalization()(x)))
    x = layers.Flatten()(x)
    heads = [layers.Dense(2, name="level")(x), layers.Dense(3, "softmax", name="kind")(x)]
    model = keras.Model(given, heads)
    losses = {"kind": "sparse_categorical_crossentropy", "level": keras.losses.Huber(0.5)}
    model.compile(keras.optimizers.SGD(0.1), losses, loss_weights={"kind": 0.5, "level": 2.0})
    return model, series, [series[:, 0, :2], images((1,), classes=3)[1]]


def reader():
    tokens = keras.Input((5,), dtype="int32")
    x = layers.Embedding(11, 8, mask_zero=True)(tokens)
    x = layers.Add()([layers.MultiHeadAttention(2, 4)(x, x), x])
    x = layers.Bidirectional(layers.LSTM(3, return_sequences=True))(x)
    unmasked = layers.LSTM(4, return_sequences=True)(layers.Embedding(11, 4)(tokens))
    x = layers.Concatenate()([layers.GlobalAveragePooling1D()(x), layers.GRU(3)(unmasked)])
    model = keras.Model(tokens, layers.Dense(1)(x))
    model.compile(keras.optimizers.SGD(0.1), "mse")
    draw = np.random.default_rng(4)
    ids = draw.integers(1, 11, size=(SAMPLES, 5))
    ids[::2, 3:] = 0
    return model, ids, draw.normal(size=SAMPLES).astype("f4")


def tagger():
    """Its loss leaves out the steps that are masked."""
    model = keras.Sequential(
        [
            keras.Input((5,)),
            layers.Embedding(11, 4, mask_zero=True),
            layers.SimpleRNN(3, return_sequences=True),
            layers.Dense(1),
        ]
    )
    model.compile(keras.optimizers.SGD(0.1), "mse")
    return model, reader()[1], images((5, 1))[0]


class Classifier(keras.Model):
    def __init__(self):
        super().__init__()
        self.hidden, self.head = layers.Dense(4, "relu"), layers.Dense(5, "softmax")

    def call(self, x):
        return self.head(self.hidden(x))


def subclass():
    model, (inputs, classes) = Classifier(), images((6,))
    model(inputs)
    model.compile(keras.optimizers.SGD(0.1), "sparse_categorical_crossentropy")
    return model, inputs, classes
