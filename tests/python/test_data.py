"""What is stored of arrays and loaders."""

import numpy as np
import pytest
import torch
from torch.utils.data import (
    DataLoader,
    Dataset,
    SubsetRandomSampler,
    TensorDataset,
    WeightedRandomSampler,
)
from torchvision import transforms

from podring import Estimator, PodringError, _data
from podring._batches import Splitter
from podring._tracing import Parameters

pytestmark = pytest.mark.filterwarnings("error::podring.PodringWarning")

X, Y = torch.arange(2500 * 6.0).reshape(2500, 1, 2, 3), torch.arange(2500) % 10
PAIRS = TensorDataset(X, Y)


def store(data, folder, *, training=False):
    split = Splitter(Parameters(torch.nn.Identity()), None, labelled=True, known_inputs=None)
    return _data.store(data, folder, split, training=training)


class Flipped(Dataset):
    def __len__(self):
        return 50

    def __getitem__(self, index):
        return transforms.RandomHorizontalFlip()(X[index]), 0


@pytest.mark.parametrize(
    "data",
    [
        (X, Y),
        {"x": np.asfortranarray(X.numpy().astype(">f8")), "y": Y.numpy()[:, None].astype("u1")},
        PAIRS,
        DataLoader(PAIRS, 32, shuffle=True),
        iter([(X[:7], Y[:7]), (X[:0], Y[:0]), (X[7:], Y[7:])]),
    ],
    ids=["tensors", "arrays", "dataset", "shuffled", "batches"],
)
def test_every_form_is_stored_alike_and_in_order(data, tmp_path):
    stored = store(data, tmp_path, training=True)
    np.testing.assert_array_equal(np.load(tmp_path / "x.npy"), X.flatten(1).numpy(), strict=True)
    torch.testing.assert_close((stored.inputs["input"], stored.first_labels()), (X[0], Y))
    assert stored.shape == "1x2x3"


@pytest.mark.parametrize(
    ("loader", "cause"),
    [
        (DataLoader(Flipped(), 32, shuffle=True), "random transforms.* flip="),
        (DataLoader(PAIRS, 4, sampler=WeightedRandomSampler([1] * 99, 9)), "WeightedRandomSampler"),
        (DataLoader(PAIRS, batch_sampler=[[0, 1], [2, 3]]), "forms its own batches"),
    ],
)
def test_epochs_that_would_differ_from_the_loaders_are_refused(loader, cause):
    torch.manual_seed(0)
    estimator = Estimator.from_torch(
        model=torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(6, 10))
    )
    with pytest.raises(PodringError, match=cause):
        estimator.fit(loader, epochs=2)


def test_a_shuffled_subset_is_stored_whole(tmp_path):
    torch.manual_seed(0)
    loader = DataLoader(PAIRS, 4, sampler=SubsetRandomSampler(range(10)), drop_last=True)
    stored = store(loader, tmp_path, training=True)
    assert sorted(stored.first_labels().tolist()) == list(range(10))
    assert (stored.batch_size, stored.drop_last, stored.redrawn) == (4, True, None)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (None, "NoneType"),
        ((X, ["a"] * len(X)), "holds text; tokenize an input, and number a label"),
        ((X, [None] * len(X)), "an array or a tensor, not .NoneType"),
        ({"a/b": X}, "use letters"),
        ((X, Y[1:]), "must start with its samples"),
        (np.array(["a"]), "type <U1"),
        (X[:0], "no samples"),
        (iter([X[:2], X[:2, 0]]), "one shape"),
        (iter([(X, Y), X]), "only some batches"),
    ],
)
def test_bad_data_is_refused(data, cause, tmp_path):
    with pytest.raises(PodringError, match=cause):
        store(data, tmp_path)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_loader_of_the_users_own_class_does_its_part(tmp_path, training, shuffle):
    class Halving(DataLoader):
        def __iter__(self):
            return ((x / 2, y) for x, y in super().__iter__())

    store(Halving(PAIRS, 64, shuffle=shuffle), tmp_path, training=training)
    np.testing.assert_array_equal(np.load(tmp_path / "x.npy"), X.flatten(1) / 2)
