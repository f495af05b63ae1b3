"""Estimator.from_keras and Orca's estimator over it, with Keras on PyTorch."""

import csv
import os

import numpy as np
import pandas as pd
import pytest

import podring
from podring import Estimator, InputError

os.environ["KERAS_BACKEND"] = "torch"

import keras
from keras import callbacks, layers

from podring.orca.learn import tf2

# Keras's tensors predate NumPy's keyword `copy`.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((200, 6), dtype=np.float32)
CLASSES = X[:, :3].argmax(1)
BINARY = (X[:, :1] + RANDOM.standard_normal((200, 1)) > 0).astype(np.float32)
DATA = (X, CLASSES)


@pytest.fixture(autouse=True)
def _session(_context):
    podring.init_context(cores=1)


def classifier(config=None, *, dropout=0.0, optimizer=None, metrics=("accuracy",), seed=0):
    keras.utils.set_random_seed(seed)
    hidden = [layers.Dense(8, activation="relu"), layers.Dropout(dropout)]
    model = keras.Sequential([keras.Input((6,)), *hidden, layers.Dense(3, activation="softmax")])
    optimizer = optimizer or keras.optimizers.Adam(0.01)
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=list(metrics))
    return model


def binary(metrics):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((6,)), layers.Dense(1, activation="sigmoid")])
    model.compile(keras.optimizers.Adam(0.05), "binary_crossentropy", metrics=metrics)
    return model


def state_of(model):
    return [v.numpy().tobytes() for v in (*model.weights, *model.optimizer.variables)]


def assert_close(model, other):
    for ours, theirs in zip(model.get_weights(), other.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5)


def fit_both(make_callbacks, epochs, make_model=classifier):
    """Returns a model that podring has trained, and one that Keras has trained in the same way."""
    ours, theirs = make_model(), make_model()
    options = {"epochs": epochs, "batch_size": 50, "validation_data": DATA, "shuffle": False}
    Estimator.from_keras(ours).fit(DATA, callbacks=make_callbacks(), **options)
    theirs.fit(*DATA, callbacks=make_callbacks(), verbose=0, **options)
    return ours, theirs


def test_the_model_and_its_history_are_as_after_keras_own_fit():
    ours, theirs = fit_both(list, 3)
    assert_close(ours, theirs)
    assert int(ours.optimizer.iterations.numpy()) == 12
    assert ours.history.history.keys() == theirs.history.history.keys()
    for name, values in theirs.history.history.items():
        assert ours.history.history[name] == pytest.approx(values, abs=1e-4), name


def test_a_creator_gets_the_config_and_predictions_are_keras_own():
    estimator = Estimator.from_keras(lambda config: classifier(**config), config={"dropout": 0.5})
    estimator.fit(DATA)
    model = estimator.get_model()
    assert model.layers[1].rate == 0.5
    np.testing.assert_allclose(estimator.predict(X), model.predict(X, verbose=0), atol=1e-6)


def test_the_users_changes_between_calls_are_honoured():
    ours, theirs = classifier(), classifier()
    estimator = Estimator.from_keras(ours)

    def halve(model):
        model.set_weights([weights / 2 for weights in model.get_weights()])

    def slow_down(model):
        model.optimizer.learning_rate = 0.002

    def freeze_and_compile(model):
        model.layers[0].trainable = False
        model.compile(keras.optimizers.SGD(0.1, momentum=0.5), "sparse_categorical_crossentropy")

    for change in (halve, slow_down, freeze_and_compile, halve):
        change(ours)
        change(theirs)
        estimator.fit(DATA, batch_size=50, shuffle=False)
        theirs.fit(*DATA, batch_size=50, shuffle=False, verbose=0)
        assert_close(ours, theirs)


def test_evaluate_gives_keras_metrics_under_keras_names():
    def worst_miss(targets, predictions):
        return keras.ops.max(keras.ops.abs(targets - predictions), axis=-1)

    strict = keras.metrics.Precision(thresholds=0.8, name="strict")
    model = binary(["acc", "AUC", keras.metrics.Recall(name="found"), strict, worst_miss])
    estimator = Estimator.from_keras(model)
    with pytest.warns(podring.PodringWarning, match="leaves out strict, worst_miss"):
        last = estimator.fit((X, BINARY), 3, validation_data=(X, BINARY))[-1]
    ours = estimator.evaluate((X, BINARY))
    theirs = model.evaluate(X, BINARY, batch_size=200, verbose=0, return_dict=True)
    theirs |= {"num_samples": 200, "val_loss": theirs.pop("loss")}
    assert ours == pytest.approx(theirs, abs=2e-3)  # Keras's AUC is an estimate.
    for name in ("acc", "AUC", "found"):
        assert last[f"val_{name}"] == pytest.approx(ours[name])


def test_metrics_that_podring_would_average_otherwise_are_left_to_keras():
    model, targets = classifier(), np.eye(3, dtype=np.float32)[CLASSES]
    model.compile("adam", "categorical_crossentropy", metrics=["Precision", "AUC"])
    ours = Estimator.from_keras(model).evaluate((X, targets))
    theirs = model.evaluate(X, targets, verbose=0)
    assert [ours["val_loss"], ours["Precision"], ours["AUC"]] == pytest.approx(theirs)


@pytest.mark.parametrize("by_name", [False, True])
def test_each_output_has_its_metrics(by_name):
    inputs = keras.Input((6,))
    kind = layers.Dense(3, activation="softmax", name="kind")(inputs)
    amount = layers.Dense(1, name="amount")(inputs)

    def arranged(first, second):
        return {"kind": first, "amount": second} if by_name else [first, second]

    model = keras.Model(inputs, arranged(kind, amount))
    losses = arranged("sparse_categorical_crossentropy", "mse")
    model.compile("adam", losses, metrics=arranged(["accuracy"], ["mae"]))
    targets = arranged(CLASSES, X[:, :1])
    ours = Estimator.from_keras(model).evaluate(([X], targets))
    theirs = model.evaluate(X, targets, batch_size=200, verbose=0, return_dict=True)
    for name in ("kind_accuracy", "amount_mae"):
        assert ours[name] == pytest.approx(theirs[name])


def test_a_binary_output_has_its_accuracy_in_training():
    ours, theirs = binary(["accuracy"]), binary(["accuracy"])
    Estimator.from_keras(ours).fit((X, BINARY), 2, 20, shuffle=False)
    history = theirs.fit(X, BINARY, 20, 2, shuffle=False, verbose=0).history
    assert ours.history.history["accuracy"] == pytest.approx(history["accuracy"])


@pytest.mark.parametrize(
    ("activation", "loss", "metric"),
    [
        ("sigmoid", "mse", "accuracy"),
        (None, keras.losses.BinaryCrossentropy(from_logits=True), "mae"),
        (None, "hinge", "mae"),
        (None, "squared_hinge", "mae"),
    ],
)
def test_unusual_pairs_of_loss_and_metric_give_keras_figures(activation, loss, metric):
    model = keras.Sequential([keras.Input((6,)), layers.Dense(1, activation)])
    model.compile("adam", loss, metrics=[metric])
    ours = Estimator.from_keras(model).evaluate((X, BINARY))
    theirs = model.evaluate(X, BINARY, 200, verbose=0)
    assert [ours["val_loss"], ours[metric]] == pytest.approx(theirs, rel=1e-5)


def test_a_metric_never_counts_padding():
    embedding = layers.Embedding(9, 4, mask_zero=True)
    model = keras.Sequential([keras.Input((5,), dtype="int32"), embedding, layers.Dense(1)])
    model.compile("adam", "mse", metrics=["mae"])
    tokens = np.tile([3, 2, 1, 0, 0], (8, 1))
    with pytest.warns(podring.PodringWarning, match="mae is left out"):
        figures = Estimator.from_keras(model).evaluate((tokens, tokens[..., None] * 1.0))
    assert "mae" not in figures


def test_labels_never_reach_another_output():
    class Heads(keras.Model):
        def __init__(self):
            super().__init__()
            self.heads = {"z": layers.Dense(1), "a": layers.Dense(1)}

        def call(self, x):
            return {name: head(x) for name, head in self.heads.items()}

    model, targets = Heads(), {"z": X[:, :1] * 40, "a": BINARY}
    model(X[:2])
    model.compile("adam", ["mse", "mae"])
    with pytest.raises(InputError, match="compile it with one of losses"):
        Estimator.from_keras(model).evaluate((X, targets))
    model.compile("adam", {"z": "mse", "a": "mae"}, metrics={"z": ["mae"], "a": ["mse"]})
    with pytest.raises(InputError, match="name each label after its output"):
        Estimator.from_keras(model).evaluate((X, {"z": targets["z"], "A": BINARY}))
    ours = Estimator.from_keras(model).evaluate((X, targets))
    theirs = model.evaluate(X, targets, 200, verbose=0, return_dict=True)
    assert [ours["val_loss"], ours["z_mae"]] == pytest.approx([theirs["loss"], theirs["z_mae"]])


def test_a_changed_setting_of_a_layer_takes_effect():
    model = keras.Sequential([keras.Input((6,)), scaling := layers.Rescaling(1.0), layers.Dense(2)])
    estimator = Estimator.from_keras(model)
    before = estimator.predict(X)
    scaling.scale = 3.0
    np.testing.assert_allclose(estimator.predict(X), before * 3, atol=1e-5)


def test_one_hot_targets_have_an_accuracy():
    model, targets = classifier(), np.eye(3, dtype=np.float32)[CLASSES]
    model.compile("adam", "categorical_crossentropy", metrics=["accuracy"])
    estimator = Estimator.from_keras(model)
    last = estimator.fit((X, targets), 2, validation_data=(X, targets))[-1]
    expected = pytest.approx(model.evaluate(X, targets, verbose=0)[1])
    assert estimator.evaluate((X, targets))["accuracy"] == expected
    assert last["val_accuracy"] == expected


@pytest.mark.parametrize(
    "make",
    [
        lambda: callbacks.LearningRateScheduler(lambda epoch, rate: rate / (epoch + 2)),
        lambda: callbacks.ReduceLROnPlateau(factor=0.5, patience=1, min_delta=1, cooldown=1),
        lambda: callbacks.EarlyStopping("val_accuracy", 1, patience=2, restore_best_weights=True),
    ],
    ids=["scheduler", "plateau", "stopping"],
)
def test_callbacks_decide_as_in_keras(make):
    ours, theirs = fit_both(lambda: [make()], 5)
    assert_close(ours, theirs)
    assert ours.history.epoch == theirs.history.epoch
    assert ours.history.history.get("learning_rate") == theirs.history.history.get("learning_rate")
    assert ours.optimizer.learning_rate.numpy() == theirs.optimizer.learning_rate.numpy()


def test_hooks_come_in_keras_order_with_each_batch_and_can_stop():
    calls = []

    class Recorder(callbacks.Callback):
        def on_train_begin(self, logs=None):
            calls.append([])

        def on_epoch_begin(self, epoch, logs=None):
            calls[-1].append(("epoch", epoch, self.params["steps"]))

        def on_train_batch_begin(self, batch, logs=None):
            calls[-1].append(("batch", batch))

        def on_train_batch_end(self, batch, logs=None):
            steps = int(self.model.optimizer.iterations.numpy())
            calls[-1].append((batch, steps, round(logs["loss"], 3)))
            self.model.stop_training = steps == 6

        def on_epoch_end(self, epoch, logs=None):
            calls[-1].append(("end", epoch))

    assert_close(*fit_both(lambda: [Recorder()], 3))
    assert calls[0] == calls[1]
    assert calls[0][-1] == ("end", 1)


def test_callbacks_write_their_files_and_count_epochs_on(tmp_path):
    model, seen = classifier(), []
    estimator = Estimator.from_keras(model)
    for _ in range(2):
        hooks = [
            callbacks.ModelCheckpoint(tmp_path / "{epoch}.keras"),
            callbacks.CSVLogger(tmp_path / "log.csv", append=True),
            callbacks.LambdaCallback(on_epoch_end=lambda *_: seen.append(state_of(model))),
        ]
        last = estimator.fit(DATA, validation_data=DATA, callbacks=hooks)[-1]
    assert seen[0] != seen[1] == state_of(model)
    assert [state_of(keras.saving.load_model(tmp_path / f"{n}.keras")) for n in (1, 2)] == seen
    rows = list(csv.DictReader((tmp_path / "log.csv").read_text().splitlines()))
    assert [row.pop("epoch") for row in rows] == ["0", "1"]
    assert {name: float(value) for name, value in rows[-1].items()} == {
        name: last[name] for name in ("accuracy", "loss", "val_accuracy", "val_loss")
    }


def test_podrings_callbacks_run_beside_keras_own():
    model = classifier()
    halving = podring.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)
    quartering = callbacks.LearningRateScheduler(lambda epoch, rate: rate / 4)
    figures = Estimator.from_keras(model).fit(DATA, 2, callbacks=[halving, quartering])
    assert [epoch["lr"] for epoch in figures] == pytest.approx([0.01 / 8, 0.01 / 64])


def test_a_fit_that_resumes_recovers_its_callbacks_state(tmp_path):
    def fit(model, *others, **options):
        plateau = callbacks.ReduceLROnPlateau("loss", factor=0.5, patience=2, min_delta=1)
        Estimator.from_keras(model).fit(DATA, 6, callbacks=[plateau, *others], **options)

    def fail(epoch, logs):
        if epoch == 2:
            raise RuntimeError("the power fails")

    whole, resumed = classifier(), classifier()
    fit(whole)
    kept = {"checkpoint_dir": str(tmp_path), "checkpoint_every": 1}
    with pytest.raises(RuntimeError, match="power"):
        fit(classifier(), callbacks.LambdaCallback(on_epoch_begin=fail), **kept)
    fit(resumed, callbacks.LambdaCallback(), **kept)
    assert resumed.optimizer.learning_rate.numpy() == pytest.approx(0.0025)
    assert state_of(resumed) == state_of(whole)


def test_what_cannot_be_honoured_is_refused(tmp_path):
    model = binary([keras.metrics.Recall(name="recall"), "hinge"])
    estimator = Estimator.from_keras(model)
    zero = callbacks.LambdaCallback(on_epoch_end=lambda *_: model.weights[1].assign([9.0]))
    for callback, message in (
        (callbacks.BackupAndRestore(str(tmp_path)), "pass checkpoint_dir"),
        (callbacks.LambdaCallback(on_test_batch_end=print), "on_test_batch_end"),
        (callbacks.EarlyStopping("recall"), "monitor val_recall"),
        (callbacks.EarlyStopping("val_hinge"), "monitor val_loss"),
        (zero, "changed the weights"),
    ):
        with pytest.raises(InputError, match=message):
            estimator.fit((X, BINARY), 2, callbacks=[callback])
    with pytest.raises(InputError, match=r"write fit\(\(x, y\)\)"):
        estimator.fit(X, BINARY)
    with pytest.raises(InputError, match="loss is no option"):
        Estimator.from_keras(model, loss="mse")
    with pytest.raises(InputError, match="must be a Keras 3 model"):
        Estimator.from_keras(lambda config: None)


def test_a_model_that_is_not_compiled_only_predicts():
    model = keras.Sequential([keras.Input((6,)), layers.Dense(2)])
    estimator = Estimator.from_keras(model)
    np.testing.assert_allclose(estimator.predict(X), model.predict(X, verbose=0), atol=1e-6)
    with pytest.raises(InputError, match="compile the model first"):
        estimator.fit(DATA)


@pytest.mark.parametrize("name", [None, "net.keras", "net.h5", "net.weights.h5", "net"])
def test_two_fits_end_on_the_bytes_of_one(name, tmp_path):
    whole, halves = classifier(dropout=0.2), classifier(dropout=0.2)
    Estimator.from_keras(whole).fit(DATA, 2, seed=7)
    estimator = Estimator.from_keras(halves)
    estimator.fit(DATA, seed=7)
    if name is not None:
        estimator.save(tmp_path / name)
        estimator = Estimator.from_keras(halves := classifier(dropout=0.2, seed=1))
        estimator.load(tmp_path / name)
    assert estimator.fit(DATA)[0]["epoch"] == 2
    assert state_of(halves) == state_of(whole)


def test_a_schedule_goes_on_from_the_optimizers_iterations(tmp_path):
    def scheduled():
        schedule = keras.optimizers.schedules.ExponentialDecay(0.05, 4, 0.5)
        return classifier(optimizer=keras.optimizers.SGD(schedule))

    first, ours, theirs = Estimator.from_keras(scheduled()), scheduled(), scheduled()
    first.fit(DATA, batch_size=50, shuffle=False)
    second = Estimator.from_keras(ours)
    second.load(first.save(tmp_path / "net.keras"))
    for _ in range(2):
        second.fit(DATA, batch_size=50, shuffle=False, callbacks=[callbacks.History()])
    theirs.fit(*DATA, epochs=3, batch_size=50, shuffle=False, verbose=0)
    assert_close(ours, theirs)


def test_training_goes_on_from_an_output_folder(tmp_path):
    whole, halves = classifier(), classifier(seed=1)
    Estimator.from_keras(whole).fit(DATA, 2)
    Estimator.from_keras(classifier(), model_dir=tmp_path).fit(DATA)
    estimator = Estimator.from_keras(halves)
    estimator.load(tmp_path)
    estimator.fit(DATA)
    assert state_of(halves) == state_of(whole)


def test_files_are_keras_own_and_others_are_left_alone(tmp_path):
    estimator = Estimator.from_keras(model := classifier())
    estimator.fit(DATA)
    for name in ("net.keras", "net.h5", "net.keras"):
        assert_close(loaded := keras.saving.load_model(estimator.save(tmp_path / name)), model)
    assert state_of(loaded) == state_of(model)

    binary([]).save(other := tmp_path / "other.keras")
    before = state_of(model)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        estimator.save(other)
    with pytest.raises(InputError, match="is of another model"):
        estimator.load(other)
    other.write_text("no model")
    with pytest.raises(InputError, match=r"no \.keras or \.h5 file"):
        estimator.load(other)
    assert state_of(model) == before


def test_a_pydataset_gives_what_its_arrays_do():
    class Batches(keras.utils.PyDataset):
        def __len__(self):
            return 4

        def __getitem__(self, index):
            return tuple(part[50 * index : 50 * (index + 1)] for part in DATA)

    models = classifier(), classifier()
    for model, data in zip(models, (DATA, Batches()), strict=True):
        Estimator.from_keras(model).fit(data)
    assert state_of(models[0]) == state_of(models[1])


RATINGS = pd.DataFrame({"user": RANDOM.integers(9, size=200), "item": RANDOM.integers(5, size=200)})
RATINGS["label"] = (RATINGS["user"] % 2).astype(float)
COLUMNS = {"feature_cols": ["user", "item"], "label_cols": ["label"]}


def recommender(config):
    keras.utils.set_random_seed(0)
    ids = [keras.Input((), dtype="int32") for _ in range(2)]
    rows = [layers.Embedding(n, config["width"])(x) for n, x in zip((9, 5), ids, strict=True)]
    return keras.Model(ids, layers.Dense(1, activation="sigmoid")(layers.Concatenate()(rows)))


def orcas_estimator():
    return tf2.Estimator.from_keras(
        model_creator=recommender,
        config={"width": 4},
        compile_args_creator=lambda _: {
            "optimizer": keras.optimizers.Adam(0.05),
            "loss": "binary_crossentropy",
            "metrics": ["accuracy", "AUC"],
        },
    )


@pytest.mark.parametrize("name", ["net.h5", "net.keras"])
def test_orcas_estimator_trains_saves_and_goes_on_without_a_creator(name, tmp_path):
    whole, first, second = orcas_estimator(), orcas_estimator(), tf2.Estimator.from_keras()
    steps = {"steps_per_epoch": 7, "validation_data": RATINGS, "validation_steps": 7}
    history = whole.fit(RATINGS, 3, **steps, **COLUMNS)
    assert history.keys() == {
        *("verbose", "epochs", "steps", "accuracy", "loss", "val_AUC", "val_accuracy", "val_loss")
    }
    assert history["val_accuracy"][2] == 1

    first.fit(RATINGS, 2, **COLUMNS)
    second.load(first.save(tmp_path / name))
    epochs = []
    watcher = callbacks.LambdaCallback(on_epoch_begin=lambda epoch, _: epochs.append(epoch))
    resumed = second.fit(RATINGS, 3, initial_epoch=2, callbacks=[watcher], **COLUMNS)
    assert (epochs, resumed["loss"]) == ([2], history["loss"][2:])
    assert state_of(second.get_model()) == state_of(whole.get_model())
    assert second.evaluate(RATINGS, num_steps=7, **COLUMNS) == pytest.approx(
        {f"validation_{name}": history[f"val_{name}"][2] for name in ("loss", "accuracy", "AUC")}
    )
    expected = second.get_model().predict([RATINGS["user"], RATINGS["item"]], verbose=0)
    predicted = second.predict(RATINGS, feature_cols=["user", "item"])
    np.testing.assert_allclose(predicted, expected, atol=1e-6)


def test_a_new_model_takes_a_saved_tables_columns_whatever_its_inputs_are_called(tmp_path):
    first, second = orcas_estimator(), orcas_estimator()
    first.fit(RATINGS, **COLUMNS)
    second.load(first.save(tmp_path / "net"))
    assert second.get_model().inputs[0].name != first.get_model().inputs[0].name
    assert second.evaluate(RATINGS, **COLUMNS) == first.evaluate(RATINGS, **COLUMNS)


def test_orcas_estimator_goes_on_from_an_hdf5_file_that_keras_wrote(tmp_path):
    model = classifier()
    model.fit(*DATA, verbose=0)
    model.save(tmp_path / "net.h5")
    estimator = tf2.Estimator.from_keras()
    with pytest.warns(podring.PodringWarning, match="no state for this optimizer"):
        estimator.load(tmp_path / "net.h5")
    before = model.evaluate(*DATA, verbose=0)[0]
    assert estimator.evaluate(DATA)["validation_loss"] == pytest.approx(before, 1e-5)
    assert estimator.fit(DATA)["loss"][0] < before


def test_orcas_steps_may_leave_out_a_short_batch_and_nothing_more():
    estimator = orcas_estimator()
    assert estimator.fit(RATINGS, steps_per_epoch=6, **COLUMNS)["steps"] == 6
    for name, value in (
        ("steps_per_epoch", 5),
        ("steps_per_epoch", 8),
        ("validation_steps", 1),
        ("validation_freq", 2),
        ("class_weight", {0: 1, 1: 2}),
        ("initial_epoch", 1),
        ("data_config", {"path": "ratings"}),
    ):
        with pytest.raises(InputError, match=name):
            estimator.fit(RATINGS, validation_data=RATINGS, **{name: value}, **COLUMNS)
