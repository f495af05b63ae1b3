"""Stores arrays, or one pass of a data loader, as .npy files that executors can read."""

import contextlib
import copy
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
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
    TensorDataset,
    default_collate,
)

from podring._batches import Batch, Splitter
from podring._errors import InputError, warn
from podring._lists import Collator
from podring._tracing.catalog import FEATURES

SAMPLES_AT_ONCE = 1024
MOST_COLOURS = 4
FILE_NAME = re.compile(r"\w[\w -]*")
SPLIT_NAME = re.compile(r"train|test|t10k|val(id(ation)?)?(?![a-z])", re.IGNORECASE)


@dataclass
class Extent:
    """How one part of the batches lies in its file, before any padding to one length."""

    blocks: list[tuple[int, ...]] = field(default_factory=list)  # Each batch's first two sizes.
    lengths: list[Tensor | None] = field(default_factory=list)  # Its samples', if they were lists.

    @property
    def longest(self) -> int:
        return max(block[-1] for block in self.blocks)

    @property
    def is_exact(self) -> bool:
        return all(lengths is not None for lengths in self.lengths)

    @property
    def varies(self) -> bool:
        return len({block[1:] for block in self.blocks}) > 1 or any(
            lengths is not None and lengths.min() < lengths.max() for lengths in self.lengths
        )


@dataclass(frozen=True)
class Stored:
    folder: Path
    inputs: dict[str, Tensor]  # The first sample of each, as the model and the loss take it.
    labels: dict[str, Tensor]
    whole: bool = True  # Whether the inputs are whole numbers, as unscaled pixels are.
    samples: int = 0
    # Of a loader that is stored for training:
    batch_size: int | None = None
    drop_last: bool = False
    redrawn: str | None = None  # Why its next pass would give other samples, and what to do.
    extents: dict[str, Extent] = field(default_factory=dict)
    # Once sequences are padded to one length:
    pads: dict[str, float] = field(default_factory=dict)  # What each is padded with.
    made: dict[str, str] = field(default_factory=dict)  # For each added mask, as "tokens:mask".

    @property
    def shape(self) -> str | None:
        """For the option `shape`, which would reorder the values of what looks like HxWxC."""
        dims, *others = (sample.shape for sample in self.inputs.values())
        looks_interleaved = len(dims) == 3 and dims[0] > 1 and dims[2] <= MOST_COLOURS
        flat = not 1 <= len(dims) <= 3 or looks_interleaved
        return None if others else str(math.prod(dims)) if flat else "x".join(map(str, dims))

    @property
    def label_column(self) -> str | None:
        """For `label_column`. None if the files' names tell."""
        if list(self.inputs) == [FEATURES] and self.labels.keys() <= {"y"}:
            return None
        return ",".join(map(self.column_of, self.labels)) or "none"

    def column_of(self, name: str) -> str:
        """The name itself, unless a reader of arrays would take that for a split's."""
        if list(self.inputs) == [name] == [FEATURES]:
            return "x"
        position = [*self.inputs, *self.labels].index(name)
        return f"column_{position}" if SPLIT_NAME.search(name) else name

    def file_of(self, name: str) -> Path:
        if not FILE_NAME.fullmatch(name):
            raise InputError(f"a batch has the key {name!r}; use letters, digits and underscores")
        return self.folder / f"{self.column_of(name)}.npy"

    def blocks_of(self, name: str) -> Iterator[tuple[Tensor, Tensor | None]]:
        """Each batch of a part that is not yet padded, with any lengths of its samples."""
        extent, rest = self.extents[name], (self.inputs | self.labels)[name].shape[1:]
        with self.file_of(name).open("rb") as file:
            np.lib.format.read_magic(file)
            dtype = np.lib.format.read_array_header_1_0(file)[2]
            for block, lengths in zip(extent.blocks, extent.lengths, strict=True):
                values = np.fromfile(file, dtype, math.prod((*block, *rest)))
                yield torch.from_numpy(values).reshape(*block, *rest), lengths

    def first_labels(self) -> Tensor:
        return torch.from_numpy(np.load(self.file_of(next(iter(self.labels)))))


def contents_of(data: object) -> object:
    """All that decides what `store` makes of arrays. None if it has to read the data to tell."""
    if type(data) is TensorDataset:
        return "dataset", data.tensors
    if isinstance(data, DataLoader):
        if not _reads_plain_tensors(data):
            return None
        return contents_of(data.dataset), data.batch_size, data.drop_last
    if isinstance(data, Mapping | list | tuple):
        parts = data.values() if isinstance(data, Mapping) else data
        return data if all(contents_of(part) is not None for part in parts) else None
    return data if isinstance(data, np.ndarray | Tensor) else None


def store(data: object, folder: Path, split: Splitter, *, training: bool = False) -> Stored:
    """If a part's length varies, its file can be read only after _padding.pad."""
    folder.mkdir(exist_ok=True)
    if type(data) is TensorDataset:  # Slices are a hundred times as fast as single samples.
        return _write(_slices(split(list(data.tensors))), folder)
    if isinstance(data, DataLoader) and training and _reads_plain_tensors(data):
        stored = store(data.dataset, folder, split)
        return replace(stored, batch_size=data.batch_size, drop_last=data.drop_last)
    if isinstance(data, Dataset):
        collate = Collator(expects_lists=split.expects_lists)
        loader = DataLoader(data, batch_size=SAMPLES_AT_ONCE, collate_fn=collate)
        return replace(store(loader, folder, split, training=training), batch_size=None)
    if isinstance(data, DataLoader) and training:
        return _store_for_training(data, folder, split)
    if isinstance(data, DataLoader):
        data = _in_order(data)
    return _write(map(split, data) if isinstance(data, Iterator) else _slices(split(data)), folder)


def _reads_plain_tensors(loader: DataLoader[Any]) -> bool:
    sampler: Any = loader.sampler
    return (
        type(loader) is DataLoader
        and type(loader.dataset) is TensorDataset
        and loader.collate_fn is default_collate
        and loader.batch_size is not None
        and (type(sampler) is SequentialSampler or _shuffles(sampler))
        and sampler.data_source is loader.dataset
    )


def _store_for_training(loader: DataLoader[Any], folder: Path, split: Splitter) -> Stored:
    batching = loader.batch_sampler
    if batching is None:  # The dataset gives whole batches.
        return store(iter(loader), folder, split)
    if type(batching) is not BatchSampler:
        raise InputError(
            f"podring forms its own batches, so it cannot honour {type(batching).__name__}; give "
            "the loader a batch_size, or pass iter(loader) to train on the samples of one pass"
        )
    keys, redrawn = None, None
    if not isinstance(loader.dataset, IterableDataset):
        keys, redrawn = _draw_keys(batching.sampler)
    if keys and not redrawn and _has_random_transforms(loader, keys[:32], split):
        redrawn = "the dataset has random transforms; use fit's crop=, flip= or erase= instead"
    one_pass = _reading(loader, keys, batching.batch_size)
    return replace(
        store(one_pass, folder, split),
        batch_size=batching.batch_size,
        drop_last=batching.drop_last,
        redrawn=redrawn,
    )


def _slices(batch: Batch) -> Iterator[Batch]:
    for first in range(0, batch.samples, SAMPLES_AT_ONCE):
        yield batch.rows(slice(first, first + SAMPLES_AT_ONCE))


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


def _draw_keys(sampler: Any) -> tuple[Sequence[Any], str | None]:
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
    return keys, None


def _has_random_transforms(loader: DataLoader[Any], keys: Sequence[Any], split: Splitter) -> bool:
    """Whether some of these samples change when they are read again."""
    dataset: Any = loader.dataset
    first, again = (split(loader.collate_fn([dataset[key] for key in keys])).fields for _ in "12")
    return any(
        not np.array_equal(first[name].float(), again[name].float(), equal_nan=True)
        for name in first
    )


def _write(batches: Iterable[Batch], folder: Path) -> Stored:
    stored, samples, whole, beyond_one = None, 0, True, False
    with contextlib.ExitStack() as stack:
        for given in batches:
            if given.samples == 0:
                continue
            samples += given.samples
            inputs = {name: _as_input(part) for name, part in given.inputs.items()}
            labels = {
                name: part.float() if name in given.lengths else _as_label(part)
                for name, part in given.labels.items()
            }
            if stored is None:
                firsts = ({name: x[0].clone() for name, x in of.items()} for of in (inputs, labels))
                stored = Stored(folder, next(firsts), next(firsts))
                files = {
                    name: stack.enter_context(ArrayFile(stored.file_of(name)))
                    for name in given.fields
                }
            _check_like(inputs, stored.inputs, "samples")
            _check_like(labels, stored.labels, "targets")
            for name, part in (inputs | labels).items():
                extent = stored.extents.setdefault(name, Extent())
                extent.blocks.append(tuple(part.shape[:2]))
                extent.lengths.append(given.lengths.get(name))
            for name, x in inputs.items():
                files[name].append(x.reshape(len(x), -1))
                whole = whole and (not x.is_floating_point() or torch.equal(x, x.abs().trunc()))
                # Real numbers that are all 0 or 1 may be black and white pixels, scaled.
                beyond_one = (
                    beyond_one or not given.inputs[name].is_floating_point() or bool(x.max() > 1)
                )
            for name, y in labels.items():
                files[name].append(y)
    if stored is None:
        raise InputError("the data has no samples")
    return replace(stored, samples=samples, whole=whole and bool(beyond_one))


def _as_input(batch: Tensor) -> Tensor:
    """Wide integers are taken for indices, as into an embedding, and all else for real numbers."""
    return batch.long() if batch.dtype in (torch.int32, torch.int64) else batch.float()


def _as_label(batch: Tensor) -> Tensor:
    if batch.is_floating_point() or batch[0].numel() > 1:
        return batch.float()
    return batch.reshape(-1).long()


def _check_like(batch: dict[str, Tensor], first: dict[str, Tensor], what: str) -> None:
    if batch.keys() != first.keys():
        name = what if not (batch and first) else repr(min(batch.keys() ^ first.keys()))
        raise InputError(f"only some batches have {name}; give them to all")
    for name, part in batch.items():
        # A sample's first size may differ, as a sequence's length does.
        sample = first[name]
        if (part.dim() - 1, part.shape[2:], part.dtype) != (
            sample.dim(),
            sample.shape[1:],
            sample.dtype,
        ):
            raise InputError(
                f"the {what if len(batch) == 1 else f'values of {name!r}'} are {first[name].dtype} "
                f"{list(first[name].shape)} at first, and then {part.dtype} "
                f"{list(part.shape[1:])}; resize or pad all to one shape and type"
            )


class ArrayFile(contextlib.AbstractContextManager["ArrayFile"]):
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
