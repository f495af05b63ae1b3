"""Lists of differing lengths in each form that an estimator takes."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

from podring import Estimator, PodringError
from podring._batches import Splitter
from podring._data import store
from podring._padding import pad
from podring._tracing import Parameters
from tests.text.text_model import PAD, Inverting, Masked, Tagger, Unmasked
from tests.text.texts import assert_predicts, ones, padded, texts, token_loss

IDS = texts(np.random.default_rng(0), rows=1025)  # A Dataset's last block has one sample.
LABELS = [row[0] % 3 for row in IDS]


class Samples(Dataset):
    def __init__(self, sample):
        self.sample = sample

    def __len__(self):
        return len(IDS)

    def __getitem__(self, index):
        return self.sample(IDS[index], LABELS[index])


def loader(value=0, *, masked=False, left=False):
    def collate(samples):
        ids = [row[::-1] if left else row for row, _ in samples]
        parts = {"input_ids": padded(ids, value), "attention_mask": padded(ones(ids))}
        parts = {name: torch.tensor(x).flip([1] if left else []) for name, x in parts.items()}
        labels = torch.tensor([label for _, label in samples])
        return parts | {"labels": labels} if masked else (parts["input_ids"], labels)

    return DataLoader(Samples(lambda *sample: sample), 4, collate_fn=collate)


def stored_arrays(data, folder, model):
    split = Splitter(Parameters(model), nn.CrossEntropyLoss(), labelled=True, known_inputs=None)
    (folder / "stored").mkdir()
    (stored,) = pad([store(data, folder / "stored", split, training=True)], model, None)
    return [np.load(stored.file_of(name)) for name in stored.inputs | stored.labels]


def estimator_of(model, **loss):
    return Estimator.from_torch(model=model, loss=nn.CrossEntropyLoss(**loss))


FORMS = {
    "lists": ((IDS, LABELS), 0),
    "tensors": ((list(map(torch.tensor, IDS)), np.array(LABELS)), 0),
    "objects": ((np.array(IDS, object), np.array(LABELS)), 0),
    "series": ((pd.Series(IDS), pd.Series(LABELS)), 0),
    "by name": ({"input_ids": IDS, "attention_mask": ones(IDS), "labels": LABELS}, 0),
    "dataset": (Samples(lambda ids, label: (torch.tensor(ids), label)), 0),
    "dataset of lists": (Samples(lambda *sample: sample), 0),
    "dataset by name": (Samples(lambda ids, y: {"input_ids": ids, "text": "a", "label": y}), 0),
    "loader": (loader(), 0),
    "loader with a pad id": (loader(99), 99),
    "loader with a mask": (loader(5, masked=True), 5),
}


@pytest.mark.parametrize(("data", "value"), FORMS.values(), ids=FORMS)
def test_every_form_is_padded_alike(data, value, tmp_path):
    ids, mask, labels = stored_arrays(data, tmp_path, Masked())
    np.testing.assert_array_equal(ids, padded(IDS, value), strict=True)
    np.testing.assert_array_equal(mask, padded(ones(IDS)), strict=True)
    np.testing.assert_array_equal(labels, LABELS, strict=True)


def test_a_loaders_other_masks_go_on_as_they_end(tmp_path):
    class Hiding(nn.Module):
        def forward(self, ids, padding_mask): ...

    batches = ((ids, ids == 99, labels) for ids, labels in loader(99))
    ids, hidden, _ = stored_arrays(batches, tmp_path, Hiding())
    np.testing.assert_array_equal(ids, padded(IDS, 99))
    np.testing.assert_array_equal(hidden, ids == 99)


@pytest.mark.parametrize(
    ("data", "model", "cause"),
    [
        (loader(left=True), Masked, "on the left"),
        (loader(99, left=True), Unmasked, "on the left"),
        (loader(masked=True, left=True), Masked, "on the left"),
        (iter([np.array([[2, 0, 3], [2, 0, 0]]), np.array([[2]])]), Masked, "both among"),
        (iter([np.ones((2, 3, 4)), np.ones((2, 5, 4))]), Unmasked, "differ in length"),
        (([[2, 3], [4]], [[0.5, 1.0], [2.0]]), Masked, "fractions"),
    ],
)
def test_what_cannot_be_padded_is_refused(data, model, cause, tmp_path):
    with pytest.raises(PodringError, match=cause):
        stored_arrays(data, tmp_path, model())


@pytest.mark.usefixtures("podring")
def test_a_masked_model_takes_longer_lists_and_tables_later(dice):
    model, longer = Inverting(), texts(dice, 6, longest=14)
    estimator = estimator_of(model)
    estimator.fit((IDS[:40], LABELS[:40]), validation_data=(texts(dice, 3, 11), [0, 1, 2]))
    assert_predicts(estimator.predict(longer), model, longer)
    estimator.save("saved.pt")
    estimator = estimator_of(model)
    estimator.load("saved.pt")
    assert_predicts(estimator.predict(pd.DataFrame({"ids": IDS[:5]})), model, IDS[:5])


@pytest.mark.usefixtures("podring")
def test_a_model_without_a_mask_keeps_its_length_and_pad_id():
    model = Unmasked()
    estimator = estimator_of(model)
    estimator.fit(loader(PAD), max_steps=3)
    assert_predicts(estimator.predict([[4, 5]]), model, [[4, 5]])
    with pytest.raises(PodringError, match=r"10 items.* padded to 9"):
        estimator.predict([[4] * 10])


@pytest.mark.usefixtures("podring")
@pytest.mark.parametrize("form", [dict, pd.DataFrame])
def test_a_label_for_each_token(dice, form):
    def data(longest):
        ids = texts(dice, 20, longest)
        return {"input_ids": ids, "labels": [[token % 3 for token in row] for row in ids]}

    model, later = Tagger(), data(4)
    estimator = estimator_of(model, ignore_index=-1)

    def check_loss():
        loss = estimator.evaluate(form(later))["val_loss"]
        assert loss == pytest.approx(token_loss(model, *later.values()), rel=1e-5)

    check_loss()
    estimator.fit(form(data(6)), validation_data=form(data(8)))
    check_loss()
    assert estimator.predict(form({"input_ids": later["input_ids"]})).shape == (20, 3, 8)
