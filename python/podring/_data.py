"""Stores arrays, or one pass of a data loader, as .npy files that executors can read."""

import contextlib
import copy
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    Dataset,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
)

from podring._errors import PodringError, warn

Batch = tuple[Tensor, Tensor | None]

SAMPLES_AT_ONCE = 1024
LARGEST_EXACT_INTEGER = 1 << 24  # Executors hold values as float32.
MOST_COLOURS = 4


@dataclass(frozen=True)
class Stored:
    folder: Path
    sample: Tensor  # The first of each, as the model and the loss take it.
    target: Tensor | None
    from_bytes: bool
    samples: int = 0
    # Of a loader that is stored for training:
    batch_size: int | None = None
    drop_last: bool = False
    redrawn: str | None = None  # Why its next pass would give other samples, and what to do.

    @property
    def shape(self) -> str:
        """For --shape, which would reorder the values of what looks like HxWxC."""
        dims = self.sample.shape
        looks_interleaved = len(dims) == 3 and dims[0] > 1 and dims[2] <= MOST_COLOURS
        flat = not 1 <= len(dims) <= 3 or looks_interleaved
        return str(math.prod(dims)) if flat else "x".join(map(str, dims))

    def targets(self) -> Tensor:
        return torch.from_numpy(np.load(self.folder / "y.npy"))


def store(data: object, folder: Path, *, training: bool = False) -> Stored:
    if isinstance(data, Dataset):
        loader = DataLoader(data, batch_size=SAMPLES_AT_ONCE)
        return replace(store(loader, folder, training=training), batch_size=None)
    if isinstance(data, DataLoader):
        return _store_for_training(data, folder) if training else store(_in_order(data), folder)
    batches = map(_as_batch, data) if isinstance(data, Iterator) else _slices(*_as_batch(data))
    return _write(batches, folder)


def _store_for_training(loader: DataLoader[Any], folder: Path) -> Stored:
    batching = loader.batch_sampler
    if batching is None:  # The dataset gives whole batches.
        return store(iter(loader), folder)
    if type(batching) is not BatchSampler:
        raise PodringError(
            f"podring forms its own batches, so it cannot honour {type(batching).__name__}; give "
            "the loader a batch_size, or pass iter(loader) to train on the samples of one pass"
        )
    keys, redrawn = None, None
    if not isinstance(loader.dataset, IterableDataset):
        keys, redrawn = _draw_keys(loader, batching.sampler)
    one_pass = _reading(loader, keys, batching.batch_size)
    return replace(
        store(one_pass, folder),
        batch_size=batching.batch_size,
        drop_last=batching.drop_last,
        redrawn=redrawn,
    )


def _as_batch(batch: object) -> Batch:
    if isinstance(batch, Mapping) and "x" in batch:
        batch = (batch["x"], batch["y"]) if "y" in batch else batch["x"]
    parts: list[Any] = list(batch) if isinstance(batch, Sequence) else [batch]
    if not 1 <= len(parts) <= 2 or not all(isinstance(p, np.ndarray | Tensor) for p in parts):
        found = ", ".join(type(part).__name__ for part in parts[:4])
        raise PodringError(
            f"data must be a URI, a DataLoader or its creator, or arrays, and each batch one input "
            f"with at most one target, not ({found}); join several inputs into one array"
        )
    inputs, *targets = map(_as_tensor, parts)
    if inputs.dim() == 0 or any(target.shape[:1] != inputs.shape[:1] for target in targets):
        shapes = " and ".join(str(list(part.shape)) for part in parts)
        raise PodringError(f"a batch has the shapes {shapes}; each must start with its samples")
    return inputs, targets[0] if targets else None


def _as_tensor(array: Any) -> Tensor:
    if isinstance(array, Tensor):
        return array.detach().cpu()
    if array.dtype.kind not in "biuf":
        raise PodringError(f"the data has values of type {array.dtype}; turn them into numbers")
    # torch takes neither negative strides, nor foreign byte orders, nor read-only arrays.
    return torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))


def _slices(inputs: Tensor, targets: Tensor | None) -> Iterator[Batch]:
    for first in range(0, len(inputs), SAMPLES_AT_ONCE):
        rows = slice(first, first + SAMPLES_AT_ONCE)
        yield inputs[rows], None if targets is None else targets[rows]


def _reading(loader: DataLoader[Any], keys: Sequence[Any] | None, batch_size: int) -> Iterator[Any]:
    """The loader's samples for these keys, in their order and with none dropped."""
    sampler: Any = loader.sampler
    if not isinstance(loader.dataset, IterableDataset):
        sampler = range(len(sampler)) if keys is None else keys
    # A copy, since a subclass may do more than DataLoader does. Its setters refuse these changes.
    reader = copy.copy(loader)
    vars(reader).update(
        sampler=sampler,
        batch_sampler=BatchSampler(sampler, batch_size, drop_last=False),
        drop_last=False,
        in_order=True,
        persistent_workers=False,
    )
    return iter(reader)


def _in_order(loader: DataLoader[Any]) -> Iterator[Any]:
    """Without its shuffle, since predict must keep the dataset's order."""
    if loader.batch_size and _shuffles(loader.sampler):
        return _reading(loader, None, loader.batch_size)
    return iter(loader)


def _shuffles(sampler: Any) -> bool:
    return (
        type(sampler) is RandomSampler
        and not sampler.replacement
        and len(sampler) == len(sampler.data_source)
    )


def _draw_keys(loader: DataLoader[Any], sampler: Any) -> tuple[Sequence[Any], str | None]:
    """The keys of one pass, and why the next pass would give other samples."""
    keys: Sequence[Any]
    if _shuffles(sampler) or type(sampler) is SequentialSampler:
        keys = range(len(sampler))  # fit has a seeded shuffle of its own.
    else:
        keys, again = list(sampler), list(sampler)
        name = type(sampler).__name__
        if sorted(map(repr, keys)) != sorted(map(repr, again)):
            return keys, f"{name} picks other samples each time; remove it, and weight the loss"
        if list(map(repr, keys)) == list(map(repr, again)):
            warn(f"fit shuffles what {name} gives; pass shuffle=False to keep its order")
    if keys and _has_random_transforms(loader, keys[:32]):
        return keys, "the dataset has random transforms; use fit's crop=, flip= or erase= instead"
    return keys, None


def _has_random_transforms(loader: DataLoader[Any], keys: Sequence[Any]) -> bool:
    """Whether some of these samples change when they are read again."""
    dataset: Any = loader.dataset
    first, again = (_as_batch(loader.collate_fn([dataset[key] for key in keys])) for _ in "12")
    return any(
        not np.array_equal(a.float(), b.float(), equal_nan=True)
        for a, b in zip(first, again, strict=True)
        if a is not None and b is not None
    )


def _write(batches: Iterable[Batch], folder: Path) -> Stored:
    stored, samples = None, 0
    with contextlib.ExitStack() as stack:
        inputs = stack.enter_context(_ArrayFile(folder / "x.npy"))
        targets = stack.enter_context(_ArrayFile(folder / "y.npy"))
        for x, y in batches:
            if len(x) == 0:
                continue
            samples += len(x)
            from_bytes = x.dtype == torch.uint8
            x, y = _as_input(x), None if y is None else _as_target(y)
            if stored is None:
                target = None if y is None else y[0].clone()
                stored = Stored(folder, x[0].clone(), target, from_bytes)
            _check_like(x, stored.sample, "samples")
            inputs.append(x.reshape(len(x), -1).float())
            if y is not None and stored.target is not None:
                _check_like(y, stored.target, "targets")
                targets.append(y)
            elif y is not stored.target:
                raise PodringError("only some batches have targets; give them to all")
    if stored is None:
        raise PodringError("the data has no samples")
    return replace(stored, samples=samples)


def _as_input(batch: Tensor) -> Tensor:
    """Wide integers are taken for indices, as into an embedding, and all else for real numbers."""
    if batch.dtype not in (torch.int32, torch.int64):
        return batch.float()
    if batch.abs().max() > LARGEST_EXACT_INTEGER:
        raise PodringError("the samples have integers beyond 2^24; renumber them, or give floats")
    return batch.long()


def _as_target(batch: Tensor) -> Tensor:
    if batch.is_floating_point() or batch[0].numel() > 1:
        return batch.float()
    return batch.reshape(-1).long()


def _check_like(batch: Tensor, first: Tensor, what: str) -> None:
    if batch.shape[1:] != first.shape or batch.dtype != first.dtype:
        raise PodringError(
            f"the {what} are {first.dtype} {list(first.shape)} at first, and then {batch.dtype} "
            f"{list(batch.shape[1:])}; resize or pad all to one shape and type"
        )


class _ArrayFile(contextlib.AbstractContextManager["_ArrayFile"]):
    """A .npy file that grows by rows, and exists once it has some."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: BinaryIO | None = None
        self._header: dict[str, Any] = {}

    def append(self, rows: Tensor) -> None:
        array = rows.contiguous().numpy()
        if self._file is None:
            self._file = self._path.open("wb")
            self._header = np.lib.format.header_data_from_array_1_0(array[:0])
            np.lib.format.write_array_header_1_0(self._file, self._header)
        self._file.write(array.data)
        self._header["shape"] = (self._header["shape"][0] + len(array), *array.shape[1:])

    def __exit__(self, *_: object) -> None:
        if self._file is not None:
            with self._file:
                # NumPy leaves room in a header for its first size to grow.
                self._file.seek(0)
                np.lib.format.write_array_header_1_0(self._file, self._header)
