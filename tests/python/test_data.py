"""What is stored of arrays and loaders."""

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Dataset, TensorDataset, WeightedRandomSampler
from torchvision import transforms

from podring import PodringError, PodringWarning
from podring._data import store

pytestmark = pytest.mark.filterwarnings("error::podring.PodringWarning")

X, Y = torch.arange(2500 * 6.0).reshape(2500, 1, 2, 3), torch.arange(2500) % 10
PAIRS = TensorDataset(X, Y)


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
    stored = store(data, tmp_path, batch_size=32)
    np.testing.assert_array_equal(np.load(tmp_path / "x.npy"), X.flatten(1).numpy(), strict=True)
    torch.testing.assert_close((stored.sample, stored.targets()), (X[0], Y))
    assert stored.shape == "1x2x3"


@pytest.mark.parametrize(
    ("loader", "warning"),
    [
        (DataLoader(Flipped(), 32, shuffle=True), "random transforms.* flip="),
        (DataLoader(PAIRS, 64), "batch_size=64"),
        (DataLoader(PAIRS, 32, drop_last=True), "drop_last"),
        (DataLoader(PAIRS, 32, sampler=WeightedRandomSampler([1, 2], 9)), "WeightedRandomSampler"),
    ],
)
def test_it_warns_where_training_will_differ_from_the_loader(loader, warning, tmp_path):
    torch.manual_seed(0)
    with pytest.warns(PodringWarning, match=warning):
        store(loader, tmp_path, batch_size=32)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (None, "NoneType"),
        ((X, X, Y), "join several inputs"),
        ((X, Y[1:]), "must start with its samples"),
        (np.array(["a"]), "type <U1"),
        (X[:0], "no samples"),
        (torch.tensor([[2**24 + 1]]), "beyond 2"),
        (iter([X[:2], X[:2, 0]]), "one shape"),
        (iter([(X, Y), X]), "only some batches"),
    ],
)
def test_bad_data_is_refused(data, cause, tmp_path):
    with pytest.raises(PodringError, match=cause):
        store(data, tmp_path)
