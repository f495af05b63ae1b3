"""Finds the parts of a batch that hold a list for each sample, as a tokenizer gives them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

SIDES = ("x", "y")  # Under these keys, a list may hold several inputs or labels.


@dataclass(frozen=True)
class Lists:
    values: Tensor  # [samples, longest, ...], with zeros after each sample's items.
    lengths: Tensor


def with_arrays(part: Any, *, of_samples: bool = False) -> Any:
    """Turns lists of numbers into tensors, and lists of lists into Lists. All else stays.

    A list of arrays is several inputs, unless their lengths differ or it is known `of_samples`.
    """
    if isinstance(part, Mapping):
        return {key: with_arrays(x, of_samples=key not in SIDES) for key, x in part.items()}
    if hasattr(part, "to_numpy"):  # A column of pandas.
        part = part.to_numpy()
    if isinstance(part, np.ndarray) and part.dtype == object and part.ndim > 0:
        converted = with_arrays(part.tolist(), of_samples=True)
        return converted if isinstance(converted, Lists | Tensor) else part
    if not isinstance(part, list | tuple) or not part:
        return part
    if isinstance(part, list) and _are_numbers(part):
        return _tensor_of(part)
    if isinstance(part, list) and _are_samples(part, known=of_samples):
        return _stacked(part) or part
    return tuple(with_arrays(x, of_samples=of_samples and len(part) == 1) for x in part)


class Collator:
    """As default_collate, but it also takes samples of differing lengths."""

    def __init__(self, *, expects_lists: bool) -> None:
        self._expects_lists = expects_lists
        # The last samples of a dataset may all happen to be of one length.
        self._ragged: set[tuple[object, ...]] = set()

    def __call__(self, samples: Sequence[Any], path: tuple[object, ...] = ()) -> Any:
        first = samples[0]
        if isinstance(first, Mapping):
            return {key: self([x[key] for x in samples], (*path, key)) for key in first}
        if self._holds_lists(samples, path) and (lists := _stacked(samples)):
            self._ragged.add(path)
            return lists
        if isinstance(first, list | tuple) and all(len(x) == len(first) for x in samples):
            parts = enumerate(zip(*samples, strict=True))
            return tuple(self(part, (*path, position)) for position, part in parts)
        is_number = isinstance(first, Number | np.generic | np.ndarray | Tensor)
        return default_collate(list(samples)) if is_number else list(samples)

    def _holds_lists(self, samples: Sequence[Any], path: tuple[object, ...]) -> bool:
        if not all(map(_is_sequence, samples)):
            return False
        if path in self._ragged or len(set(map(len, samples))) > 1:
            return True
        if not isinstance(samples[0], list):
            return self._expects_lists and samples[0].ndim == 1
        # Otherwise [user, item] is two inputs.
        named = bool(path) and isinstance(path[-1], str) and path[-1] not in SIDES
        return named or self._expects_lists


def _is_sequence(part: object) -> bool:
    if isinstance(part, np.ndarray | Tensor):
        return part.ndim > 0
    return isinstance(part, list) and _are_numbers(part[:1])


def _are_numbers(items: list[Any]) -> bool:
    return all(isinstance(item, int | float | np.number | np.bool_) for item in items)


def _are_samples(parts: list[Any], *, known: bool) -> bool:
    if not all(map(_is_sequence, parts)):
        return False
    return known or all(isinstance(x, list) for x in parts) or len(set(map(len, parts))) > 1


def _tensor_of(numbers: Any) -> Tensor:
    tensor = (
        numbers.detach().cpu() if isinstance(numbers, Tensor) else torch.tensor(np.array(numbers))
    )
    return tensor.float() if tensor.is_floating_point() else tensor.long()


def _stacked(samples: Sequence[Any]) -> Lists | None:
    """None unless they are numbers, and differ in nothing but their lengths."""
    try:
        rows = [_tensor_of(sample) for sample in samples if len(sample) > 0]
        items = torch.cat(rows) if rows else torch.zeros(0, dtype=torch.int64)
    except (TypeError, ValueError, RuntimeError):
        return None
    lengths = torch.tensor(list(map(len, samples)))
    present = torch.arange(max(int(lengths.max()), 1)) < lengths[:, None]
    values = items.new_zeros(*present.shape, *items.shape[1:])
    values[present] = items
    return Lists(values, lengths)
