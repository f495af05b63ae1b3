"""Columns of lists whose lengths differ."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from safetensors.torch import load_file

from tests.e2e.results import assert_refused, summary, weights_hash
from tests.text import text_model
from tests.text.texts import assert_predicts, ones, padded, texts, token_loss

MODEL = ("--model", text_model.__file__)


def write(path, **columns):
    pq.write_table(pa.table(columns), path, row_group_size=16)


def trained(net):
    model = text_model.model_creator({"net": net})
    model.load_state_dict(load_file("m/model.safetensors"))
    return model


def predicted(podring, **columns):
    write("new.parquet", **columns)
    podring("predict", "--model", "m", "--data", "new.parquet", "--output", "p.npy", "--overwrite")
    return np.load("p.npy")


def test_lists_train_as_if_padded_by_hand(podring, dice):
    ids, labels = texts(dice), dice.integers(0, 3, 40)
    write("bare.parquet", input_ids=ids, label=labels)
    # `datasets` stores a mask as int8.
    mask = pa.array(ones(ids), pa.list_(pa.int8()))
    write("masked.parquet", text=["a b"] * 40, input_ids=ids, attention_mask=mask, label=labels)
    np.savez("hand.npz", input_ids=padded(ids), attention_mask=padded(ones(ids)), label=labels)
    podring("import", *MODEL, "--data", "bare.parquet", "--output", "m.podring")
    podring("train", "--model", "m.podring", "--data", "bare.parquet", "--output", "m")
    for data in ("masked.parquet", "hand.npz"):
        podring("train", *MODEL, "--data", data, "--output", data[0:4])
        assert weights_hash(Path(data[0:4])) == weights_hash(Path("m"))

    model, later = trained("Masked"), texts(dice, 5, longest=4)
    assert_predicts(predicted(podring, input_ids=later), model, later)
    # A mask that the data has says more than the lists' lengths.
    by_hand = {"input_ids": list(padded(later)), "attention_mask": list(padded(ones(later)))}
    assert_predicts(predicted(podring, **by_hand), model, later)
    podring("export", "--model", "m", "--output", "m.onnx")
    feed = {"input_ids": padded(ids), "attention_mask": padded(ones(ids))}
    assert_predicts(onnxruntime.InferenceSession("m.onnx").run(None, feed)[0], model, ids)

    write("long.parquet", input_ids=[[2], [3] * 10])
    command = ("predict", "--model", "m", "--data", "long.parquet", "--output", "long.npy")
    assert_refused(podring(*command, succeeds=False), "'input_ids'", "10 items", "at most 9")


def test_the_length_has_room_for_the_test_and_validation_splits(podring, dice):
    for name, longest in (("train", 5), ("test", 7), ("other", 8)):
        write(f"{name}.parquet", words=texts(dice, 40, longest), label=dice.integers(0, 3, 40))
    data = ("--data", "train.parquet", "--test-data", "test.parquet")
    net = ("--config", "net=Inverting", "--validation-data", "other.parquet")
    podring("train", *MODEL, *net, *data, "--output", "m")
    inputs = summary(Path("m"))["schema"]["inputs"]
    assert [field["columns"] for field in inputs] == [["words"], ["words:mask"], ["words:length"]]
    later = texts(dice, 5, longest=8)
    assert_predicts(predicted(podring, words=later), trained("Inverting"), later)


def test_padding_is_the_models_own_and_held_out_rows_fit(podring, dice):
    ids = [[5] * (1 + row % 3) for row in range(4)] + [[7] * 12]
    write("a.parquet", tokens=ids, label=[0, 1, 2, 0, 1])
    split = ("--validation-split", 0.8, "--config", "net=Unmasked")
    podring("train", *MODEL, *split, "--data", "a.parquet", "--output", "m")
    later = texts(dice, 5, longest=12)
    assert_predicts(predicted(podring, tokens=later), trained("Unmasked"), later)


@pytest.mark.parametrize("ignore_index", [-100, 7])
def test_a_label_for_each_token_is_padded_with_what_the_loss_ignores(podring, dice, ignore_index):
    for name, longest in (("b", 5), ("a", 9)):
        ids = texts(dice, 40, longest)
        tags = [[token % 3 for token in row] for row in ids]
        write(f"{name}.parquet", input_ids=ids, labels=tags)
    Path("schema.yaml").write_text("columns: [{name: input_ids, max_length: 11}]")
    config = ("--config", "net=Tagger", "--config", f"ignore_index={ignore_index}")
    data = ("--data", "b.parquet", "--schema", "schema.yaml")
    podring("train", *MODEL, *config, *data, "--output", "m")
    podring("evaluate", "--model", "m", "--data", "a.parquet", "--output", "scores.json")
    loss = json.loads(Path("scores.json").read_text())["loss"]
    assert loss == pytest.approx(token_loss(trained("Tagger"), ids, tags), rel=1e-5)


def test_a_loss_that_would_learn_the_padding_is_refused(podring):
    write("a.parquet", input_ids=[[2, 3, 4], [5]], labels=[[0, 1, 0], [1]])
    job = ("train", *MODEL, "--data", "a.parquet", "--output", "m")
    for loss in (("--loss", "mse"), ("--config", "loss=l1")):
        assert_refused(podring(*job, *loss, succeeds=False), "padded with -100")
