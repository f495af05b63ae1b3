"""Tells the inputs of a batch from its labels, in the forms that loaders give, and names both."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from podring._errors import InputError
from podring._lists import Lists, with_arrays
from podring._tracing import Parameters
from podring._tracing.catalog import FEATURES
from podring._tracing.objective import loss_arity
from podring._tracing.padding import MADE
from podring._tracing.parameters import TARGET_NAME


class Batch(NamedTuple):
    inputs: dict[str, Tensor]
    labels: dict[str, Tensor]
    lengths: dict[str, Tensor]  # Of each sample, for those that came as lists.

    @property
    def fields(self) -> dict[str, Tensor]:
        return self.inputs | self.labels

    @property
    def samples(self) -> int:
        return len(next(iter(self.inputs.values())))

    def rows(self, rows: slice) -> "Batch":
        return Batch(*({name: part[rows] for name, part in parts.items()} for parts in self))


@dataclass(frozen=True)
class Splitter:
    parameters: Parameters
    loss: Any
    labelled: bool  # Whether a batch is expected to end with labels.
    known_inputs: int | None  # How many the model has been given before.
    expects_lists: bool = False  # Whether it was trained on lists of differing lengths.

    def __call__(self, batch: object) -> Batch:
        features, labels = self._divide(self._with_arrays(batch))
        if isinstance(features, list | tuple) and len(features) == 1:
            features = features[0]
        inputs = _named(features, FEATURES, self.parameters.name_positions)
        label = "y" if list(inputs) == [FEATURES] else "label"
        labels = _named(labels, label, lambda n: [f"label_{i}" for i in range(n)])
        lengths = {n: x.lengths for n, x in (inputs | labels).items() if isinstance(x, Lists)}
        tensors = ({name: _as_tensor(x) for name, x in of.items()} for of in (inputs, labels))
        found = Batch(next(tensors), next(tensors), lengths)
        shapes = [list(part.shape) for part in found.fields.values()]
        if not inputs or [] in shapes or len({shape[0] for shape in shapes}) > 1:
            listed = " and ".join(map(str, shapes))
            raise InputError(f"a batch has the shapes {listed}; each must start with its samples")
        if shared := found.inputs.keys() & found.labels.keys():
            raise InputError(f"{min(shared)!r} names an input and a label; rename one")
        return found

    def _with_arrays(self, batch: object) -> object:
        if not self.labelled:
            return with_arrays(batch, of_samples=self.expects_lists and self.known_inputs == 1)
        # A loader gives the parts of a batch as a list.
        return with_arrays(tuple(batch) if isinstance(batch, list) else batch)

    def _divide(self, batch: Any) -> tuple[Any, Any]:
        if isinstance(batch, Mapping):
            return self._divide_by_name(batch)
        if not isinstance(batch, list | tuple):
            return batch, ()
        if len(batch) == 1:
            return self._divide(batch[0])
        if len(batch) == 2 and not _is_array(batch[0]):
            return batch[0], batch[1]
        count = self._count_inputs(len(batch))
        return batch[:count], batch[count] if len(batch) == count + 1 else batch[count:]

    def _divide_by_name(self, batch: Mapping[str, Any]) -> tuple[Any, Any]:
        taken = [name for name in self.parameters.names if name in batch]
        if "x" in batch and set(taken) <= {"x", "y"}:
            labels = {name: part for name, part in batch.items() if TARGET_NAME.fullmatch(name)}
            return batch["x"], batch.get("y", labels)
        # A collator may pass on what no model takes, such as each sample's text.
        arrays = {name: part for name, part in batch.items() if _is_array(part) or name in taken}
        labels = {name: part for name, part in arrays.items() if TARGET_NAME.fullmatch(name)}
        return {name: arrays[name] for name in taken or arrays if name not in labels}, labels

    def _count_inputs(self, parts: int) -> int:
        """Of a batch that lists its inputs and then its labels."""
        parameters = self.parameters
        targets = parameters.for_targets((), ())
        least = max(len(set(parameters.required) - set(targets)), 1)
        most = parts if parameters.rest else len(set(parameters.positional) - set(targets))
        made = len(MADE.keys() & parameters.required[1:])  # These may be left to podring.
        if self.known_inputs is not None and least - made <= self.known_inputs <= parts:
            return self.known_inputs
        if not self.labelled:
            return min(parts, max(most, 1))
        if made and least - made < parts <= least and self.loss is not None:
            return parts - 1
        if parts <= least and not (self.loss is None and parts == 2):
            return parts
        count = min(parts - 1, max(most, 1))
        if count > least and self.loss is not None and loss_arity(self.loss) not in (2, None):
            raise InputError(
                f"a batch has {parts} parts, and which of them are labels is unclear; give each "
                "batch as ([inputs], [labels])"
            )
        return count


def _is_text(part: Any) -> bool:
    return isinstance(part, Sequence) and len(part) > 0 and isinstance(part[0], str)


def _named(parts: Any, lone: str, name_positions: Any) -> dict[str, Any]:
    if isinstance(parts, Mapping):
        named = dict(parts)
    elif isinstance(parts, Sequence) and not isinstance(parts, str):
        named = dict(zip(name_positions(len(parts)), parts, strict=True))
    else:
        named = {lone: parts}
    if not all(map(_is_array, named.values())):
        if texts := [name for name, part in named.items() if _is_text(part)]:
            raise InputError(
                f"{texts[0]!r} holds text; tokenize an input, and number a label or pass a table"
            )
        found = ", ".join(type(part).__name__ for part in list(named.values())[:4])
        raise InputError(
            "data must be a URI, a DataLoader or its creator, or arrays, and each input and label "
            f"of a batch an array or a tensor, not ({found})"
        )
    return named


def _is_array(part: object) -> bool:
    return isinstance(part, np.ndarray | Tensor | Lists)


def _as_tensor(array: Any) -> Tensor:
    if isinstance(array, Lists):
        return array.values
    if isinstance(array, Tensor):
        return array.detach().cpu()
    if array.dtype.kind not in "biuf":
        raise InputError(f"the data has values of type {array.dtype}; turn them into numbers")
    # torch takes neither negative strides, nor foreign byte orders, nor read-only arrays.
    return torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))
