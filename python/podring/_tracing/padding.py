"""What a model needs in order to take lists that are padded: masks, lengths and pad values."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from .catalog import Catalog, Column
from .errors import TraceError
from .parameters import Parameters

IGNORED_LABEL = -100  # As in data/encodings/lists.h.
# The parameters that podring fills if the data does not, and the derived column that each gets.
MADE = {"attention_mask": "mask", "mask": "mask", "lengths": "length"}
CATEGORICAL = (nn.functional.cross_entropy, nn.functional.nll_loss)


def lacking(parameters: Parameters, given: Collection[str]) -> list[str]:
    """The masks and lengths that forward takes, and the data does not have."""
    return [name for name in parameters.tensors[1:] if name in MADE and name not in given]


def leading(lengths: Mapping[str, int], parameter: str) -> str:
    """Which of forward's lists, with these padded lengths, a mask or `lengths` describes."""
    first = next(iter(lengths))
    if first != "input_ids" and len(set(lengths.values())) > 1:
        raise TraceError(
            f"{parameter!r} could describe any of {', '.join(map(repr, lengths))}; give the data a "
            f"column {parameter!r}, or pass --input {parameter}={first}:{MADE[parameter]}"
        )
    return first


def with_masks(parameters: Parameters, catalog: Catalog) -> Catalog:
    """Adds a column for each mask or `lengths` that can be made of a padded list."""
    wanted, columns = lacking(parameters, catalog.columns), dict(catalog.columns)
    first = next(iter(parameters.names), "")
    if wanted and first not in columns and catalog.is_list(catalog.features):
        columns[first] = replace(catalog.features, name=first)  # type: ignore[type-var, assignment]
    lists = {n: columns[n].size for n in parameters.names if catalog.is_list(columns.get(n))}
    if not lists:
        return catalog
    for name in wanted:
        of = columns[leading(lists, name)]
        dims = of.dims if MADE[name] == "mask" else (1,)
        columns[name] = Column(name, dims, (f"{of.sources[0]}:{MADE[name]}",), made_dtype(name))
    return replace(catalog, columns=columns)


def made_dtype(parameter: str) -> torch.dtype:
    """`~mask` runs on integers too, but means something else there."""
    return torch.bool if parameter == "mask" else torch.int64


def pad_id_of(model: nn.Module) -> int | None:
    """A model may find the end of a text by it, as Hugging Face's decoders do."""
    for module in model.modules():
        if isinstance(pad := getattr(getattr(module, "config", None), "pad_token_id", None), int):
            return pad
    tables = [m for m in model.modules() if isinstance(m, nn.Embedding | nn.EmbeddingBag)]
    return tables[0].padding_idx if len(tables) == 1 else None


def list_encoding(column: str, length: int, pad: float, *, label: bool = False) -> dict[str, Any]:
    """An Encoding of proto/schema.proto."""
    source = {"name": column, "label": label}
    return {"source": source, "length": length, "of_integers": True, "fill": {"value": pad}}


class _IgnoreIndexWatcher(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.seen: set[int] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in CATEGORICAL:
            given = inspect.signature(func).bind(*args, **(kwargs or {})).arguments
            self.seen.add(given.get("ignore_index", IGNORED_LABEL))
        return func(*args, **(kwargs or {}))


def ignore_index_in(run: Callable[[], object]) -> int | None:
    """That of the cross-entropy that `run` computes, if it computes any."""
    with _IgnoreIndexWatcher() as watcher:
        run()
    return IGNORED_LABEL if len(watcher.seen) > 1 else next(iter(watcher.seen), None)
