"""A model of several inputs, outputs and labels, from every kind of file and of data."""

import copy
import random
import time
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import load_file
from torch.utils.data import DataLoader, TensorDataset

from podring import Estimator, init_context
from tests.e2e.results import assert_refused, summary, weights_hash
from tests.fields import pair_model, two_heads_model
from tests.formats import tfrecords
from tests.importing.steps import error_ratios
from tests.parity.rounding import FACTOR
from tests.recovery.jobs import Job, send

MODEL = Path(two_heads_model.__file__)
SAMPLES, BATCH = 96, 24
_dice = np.random.default_rng(0)
INPUTS = {
    "user": _dice.integers(2**40, 2**62, SAMPLES),
    "history": _dice.integers(0, 20, (SAMPLES, 5)),
    "dense": _dice.normal(size=(SAMPLES, 3)).astype(np.float32),
}
LABELS = {
    "kind": _dice.integers(0, 3, SAMPLES),
    "spend": _dice.normal(size=SAMPLES).astype(np.float32),
}
COLUMNS = INPUTS | LABELS
TENSORS = [torch.from_numpy(values) for values in COLUMNS.values()]
RECIPE = ("--label-column", "kind,spend", "--batch-size", BATCH, "--replicas", 3, "--no-shuffle")


def write_parquet(path, columns):
    pq.write_table(pa.table({name: list(values) for name, values in columns.items()}), path)
    return path


def pytorch_states(dtype, steps):
    model = two_heads_model.model_creator({}).to(dtype)
    optimizer = two_heads_model.optimizer_creator(model, {})
    for step in range(steps):
        rows = [t[step * BATCH : (step + 1) * BATCH] for t in TENSORS]
        rows = [t.to(dtype) if t.is_floating_point() else t for t in rows]
        optimizer.zero_grad()
        two_heads_model.loss(*model(*rows[:3]).values(), *rows[3:]).backward()
        optimizer.step()
        yield copy.deepcopy(model.state_dict())


def outputs_of(weights):
    model = two_heads_model.model_creator({}).eval()
    model.load_state_dict(weights)
    return {name: output.detach().numpy() for name, output in model(*TENSORS[:3]).items()}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write_parquet(tmp_path_factory.mktemp("table") / "data.parquet", COLUMNS)


@pytest.fixture(scope="module")
def trained(train, table):
    return train("--model", MODEL, "--data", table, *RECIPE, "--num-executors", 1)


@pytest.fixture
def imported(podring, table):
    podring("import", "--model", MODEL, "--data", table, *RECIPE[:2], "--output", "m.podring")
    return "m.podring"


def test_each_step_is_pytorchs(train, table, imported):
    flags = ("--model", imported, "--data", table, *RECIPE)
    ours = [load_file(train(*flags, "--max-steps", n) / "model.safetensors") for n in range(1, 5)]
    theirs = (list(pytorch_states(dtype, 4)) for dtype in (torch.float32, torch.float64))
    assert max(error_ratios(ours, *theirs).values()) < FACTOR


def test_every_format_and_a_prepared_copy_give_the_same_bytes(podring, train, trained, imported):
    np.savez("data.npz", **COLUMNS)
    wide = pd.DataFrame({"spend": LABELS["spend"], "user": INPUTS["user"], "kind": LABELS["kind"]})
    wide[list("abc")], wide[list("pqrst")] = INPUTS["dense"], INPUTS["history"]
    wide.assign(note="unused").to_csv("data.csv", index=False)
    rows = [{name: values[i] for name, values in COLUMNS.items()} for i in range(SAMPLES)]
    Path("data.tfrecord").write_bytes(tfrecords.encode(rows))
    formats = {"tfrecord": "tfr", "packed": "packed", "parquet": "parquet", "npz": "npz"}
    prepare = ("data", "prepare", "--input", "data.npz", *RECIPE[:2], "--output", "prepared")
    podring(*prepare, "--format", ",".join(formats))
    for data in (
        ["data.npz"],
        ["data.tfrecord"],
        ["data.csv", "--input", "dense=a,b,c", "--input", "history=p,q,r,s,t"],
        *([f"prepared/{folder}"] for folder in formats.values()),
    ):
        output = train("--model", imported, *RECIPE, "--num-executors", 3, "--data", *data)
        assert weights_hash(output) == weights_hash(trained), data


def test_kills_change_no_byte(podring, bin_dir, train, table):
    importing = ("import", "--model", MODEL, "--config", "dropout=0.3", "--data", table)
    podring(*importing, *RECIPE[:2], "--output", "m.podring")
    flags = ("--model", "m.podring", "--data", table, *RECIPE[:-1], "--lr", 0.01, "--epochs", 1500)
    command = [bin_dir / "podring", "train", *flags, "--num-executors", 3, "--output", "out"]
    with Path("log").open("w") as log, psutil.Popen(list(map(str, command)), stderr=log) as driver:
        job = Job(driver, Path("log").read_text, driver.children)
        dice = random.Random(0)
        for epoch in (2, 300, 600):
            job.wait_for(rf"epoch {epoch}/")
            time.sleep(dice.uniform(0, 0.02))
            job.wait_until(lambda: (alive := job.executors()) and send(dice.choice(alive), 9))
        job.end()
    assert summary(Path("out"))["recoveries"] > 0
    assert weights_hash(Path("out")) == weights_hash(train(*flags, "--num-executors", 1))


def test_predictions_and_onnx_have_the_names(podring, trained):
    expected = outputs_of(load_file(trained / "model.safetensors"))
    write_parquet("new.parquet", {"extra": LABELS["kind"], **dict(reversed(INPUTS.items()))})
    podring("predict", "--model", trained, "--data", "new.parquet", "--output", "p.npy")
    podring("predict", "--model", trained, "--data", "new.parquet", "--output", "p.csv")
    podring("export", "--model", trained, "--output", "m.onnx")
    session = onnxruntime.InferenceSession("m.onnx")
    assert [given.name for given in session.get_inputs()] == list(INPUTS)
    for name, values in expected.items():
        np.testing.assert_allclose(np.load("p.npy")[name], values, atol=1e-5)
        np.testing.assert_allclose(session.run([name], INPUTS)[0], values, atol=1e-5)
    np.testing.assert_allclose(pd.read_csv("p.csv")["spend"], expected["spend"], atol=1e-5)


def test_the_trunk_stays_on_tuned_stages(podring, trained, table):
    plan = podring("explain", "--model", trained, "--data", table).stdout
    (line,) = [line for line in plan.splitlines() if line.lstrip().startswith("trunk.0")]
    assert "matmul" in line


def test_a_missing_column_is_named(podring, trained):
    write_parquet("new.parquet", {name: COLUMNS[name] for name in ("user", "dense", *LABELS)})
    for model in (trained, MODEL):
        flags = ("--model", model, "--data", "new.parquet", *RECIPE[:2])
        assert_refused(podring("evaluate", *flags, succeeds=False), "'history'")


@pytest.mark.parametrize(
    "data",
    [
        DataLoader(TensorDataset(*TENSORS), BATCH),
        (TENSORS[:3], TENSORS[3:]),
        {"x": INPUTS, "y": LABELS},
    ],
    ids=["loader", "lists", "dictionaries"],
)
@pytest.mark.usefixtures("podring")
def test_the_estimator_trains_the_same(trained, data):
    init_context("local", num_nodes=1, cores=1)
    estimator = Estimator.from_torch(
        model=two_heads_model.model_creator,
        optimizer=two_heads_model.optimizer_creator,
        loss=two_heads_model.loss,
    )
    estimator.fit(data, batch_size=BATCH, replicas=3, shuffle=False)
    weights = estimator.get_model().state_dict()
    torch.testing.assert_close(weights, load_file(trained / "model.safetensors"), rtol=0, atol=0)
    predicted = estimator.predict(tuple(INPUTS.values()))
    for name, values in outputs_of(weights).items():
        np.testing.assert_allclose(predicted[name], values, atol=1e-5)


@pytest.mark.parametrize("form", ["pt2", "script", "dictionary"])
def test_other_forms_of_a_model_take_columns_by_name(podring, table, form):
    model, history, dense = pair_model.Pair(), *TENSORS[1:3]
    file = {"pt2": "m.pt2", "script": "m.pt", "dictionary": pair_model.__file__}[form]
    if form == "pt2":
        free = {name: {0: torch.export.Dim.AUTO} for name in ("history", "dense")}
        exported = torch.export.export(model, (history,), {"dense": dense}, dynamic_shapes=free)
        torch.export.save(exported, file)
    elif form == "script":
        torch.jit.script(model).save(file)
    podring("predict", "--model", file, "--data", table, "--output", "p.npy")
    np.testing.assert_allclose(np.load("p.npy"), model(history, dense).detach(), atol=1e-5)
