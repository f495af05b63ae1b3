"""Pads stored sequences of differing lengths to one, and adds the masks that forward takes."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from podring._data import ArrayFile, Stored
from podring._errors import InputError
from podring._tracing import Parameters, TraceError
from podring._tracing.catalog import FEATURES
from podring._tracing.padding import (
    IGNORED_LABEL,
    MADE,
    lacking,
    leading,
    list_encoding,
    pad_id_of,
)

Json = dict[str, Any]


def padded_columns(schema: Mapping[str, Any] | None) -> dict[str, Json]:
    """The encodings of the lists that training padded, by column."""
    encodings = (schema or {}).get("encodings", ())
    return {each["source"]["name"]: each for each in encodings if each.get("length")}


def schema_after(stored: Stored, inputs: list[Json]) -> Json:
    """With the trained `inputs`, a schema that pads later lists, and a table's, as these were."""
    if not stored.pads:
        return {"inputs": inputs}
    samples = stored.inputs | stored.labels
    encodings = [
        list_encoding(name, len(samples[name]), pad, label=name in stored.labels)
        for name, pad in stored.pads.items()
    ]
    derived = {name: {"columns": [column]} for name, column in stored.made.items()}
    inputs = [field | derived.get(field["name"], {}) for field in inputs]
    return {"inputs": inputs, "encodings": encodings, "table_width": len(samples)}


def pad(splits: Sequence[Stored], model: nn.Module, schema: Json | None) -> list[Stored]:
    """The splits of one job get the same lengths. `schema` is that of any earlier training."""
    parameters = Parameters(model)
    first = splits[0]
    if any(split.extents.keys() != first.extents.keys() for split in splits):
        if not any(extent.varies for split in splits for extent in split.extents.values()):
            return list(splits)
        raise InputError("data and validation_data have different parts; give both the same")
    wanted = lacking(parameters, first.inputs)
    masked = bool(wanted) or any(name in MADE or name.endswith("mask") for name in first.inputs)
    trained = _trained_lists(first, schema)

    def is_sequence(name: str) -> bool:
        extents = [split.extents[name] for split in splits]
        if name in trained or any(extent.varies for extent in extents):
            return True
        is_needed = extents[0].is_exact and set(wanted) & set(parameters.required)
        differs = masked and len({extent.longest for extent in extents}) > 1
        return differs or (name == next(iter(first.inputs)) and bool(is_needed))

    lengths = {}
    for name in filter(is_sequence, _with_items(first)):
        longest = max(split.extents[name].longest for split in splits)
        known = trained.get(name, {}).get("length", 0)
        if name in first.inputs and not masked:
            _check_needs_no_mask(name, first.inputs[name], longest, known)
        lengths[name] = max(longest, known)
    if not lengths:
        return list(splits)
    inputs = {n: lengths[n] for n in first.inputs if n in lengths and n not in MADE}
    try:
        lead = leading(inputs, wanted[0]) if wanted and inputs else next(iter(inputs), "")
    except TraceError as error:
        raise InputError(str(error).partition(", or pass")[0]) from error
    for name, extent in first.extents.items() if lead else ():
        if (name in lengths or MADE.get(name) == "mask") and extent.blocks == first.extents[
            lead
        ].blocks:
            lengths[name] = lengths[lead]
    pad_id = trained.get(lead, {}).get("fill", {}).get("value", pad_id_of(model))
    padder = _Padder(lengths, lead, wanted if lead else [], parameters.names[:1])
    pads = padder.pads_for(first, pad_id, settled=lead in trained)
    return [padder.rewrite(split, pads) for split in splits]


def _with_items(stored: Stored) -> list[str]:
    return [name for name, sample in (stored.inputs | stored.labels).items() if sample.dim() > 0]


def _trained_lists(stored: Stored, schema: Json | None) -> dict[str, Json]:
    """By the names that the stored parts have."""
    lists = padded_columns(schema)
    fields = (schema or {}).get("inputs", []) if lists else []
    columns = {field["name"]: (field.get("columns") or [field["name"]])[0] for field in fields}
    if FEATURES in stored.inputs and fields:
        columns[FEATURES] = next(iter(columns.values()))
    labels = [name for name, encoding in lists.items() if encoding["source"].get("label")]
    columns |= dict(zip(stored.labels, labels, strict=False))
    return {
        name: lists[columns[name]] for name in _with_items(stored) if columns.get(name) in lists
    }


def _check_needs_no_mask(name: str, sample: Tensor, longest: int, known: int) -> None:
    """Without a mask, a model's results depend on how much padding there is."""
    if sample.is_floating_point():
        raise InputError(
            f"the samples of {name!r} differ in length; resize or pad all to one shape, or give "
            "forward a parameter `mask` or `lengths`"
        )
    if 0 < known < longest:
        raise InputError(
            f"{name!r} has a list of {longest} items, but the model was trained on lists padded to "
            f"{known}; truncate it, or give forward a parameter `mask` or `lengths`"
        )


@dataclass(frozen=True)
class _Padder:
    lengths: dict[str, int]  # Of each part that is padded.
    lead: str  # The input that masks describe.
    made: list[str]  # The masks and lengths to add.
    first_parameter: list[str]

    def pads_for(self, stored: Stored, pad_id: float | None, *, settled: bool) -> dict[str, float]:
        """A loader that pads the tokens itself shows what with."""
        pads: dict[str, float] = {n: IGNORED_LABEL * (n in stored.labels) for n in self.lengths}
        if self.lead and not stored.inputs[self.lead].is_floating_point():
            shown = None if settled else _pad_shown(stored, self.lead)
            pads[self.lead] = int(pad_id or 0) if shown is None else shown
            for name in pads.keys() & stored.inputs.keys() - {self.lead, *MADE}:
                pads[name] = _pad_beside(stored, name, self.lead, pads[self.lead])
        return pads

    def rewrite(self, stored: Stored, pads: dict[str, float]) -> Stored:
        names = {name: name for name in stored.inputs | stored.labels}
        if self.made and self.lead == FEATURES:
            (names[FEATURES],) = self.first_parameter
        sizes = list(_lengths_of(stored, self.lead, pads[self.lead], self)) if self.lead else []
        result = replace(
            stored,
            folder=stored.folder.with_name(f"{stored.folder.name}-padded"),
            inputs={names[n]: x for n, x in stored.inputs.items()}
            | dict.fromkeys(self.made, torch.zeros(())),
            labels=dict(stored.labels),
            pads={names[name]: pad for name, pad in pads.items()},
            made={name: f"{names[self.lead]}:{MADE[name]}" for name in self.made},
        )
        result.folder.mkdir()

        def write(name: str, blocks: Iterator[Tensor]) -> None:
            is_input = name in result.inputs
            with ArrayFile(result.file_of(name)) as file:
                for block in blocks:
                    file.append(block.reshape(len(block), -1) if is_input else block)
            (result.inputs if is_input else result.labels)[name] = block[0].clone()

        for name, renamed in names.items():
            if name in self.lengths:
                write(renamed, self._extended(stored, name, pads[name]))
                stored.file_of(name).unlink()
            else:
                stored.file_of(name).rename(result.file_of(renamed))
        for name in self.made:
            places = torch.arange(self.lengths[self.lead])
            masks = ((places < size[:, None]).long() for size in sizes)
            write(name, masks if MADE[name] == "mask" else iter(sizes))
        return result

    def _extended(self, stored: Stored, name: str, pad: float) -> Iterator[Tensor]:
        for block, lengths in stored.blocks_of(name):
            if name in stored.labels and not torch.equal(block, block.trunc()):
                raise InputError(
                    f"the labels {name!r} are fractions whose number differs by sample; pad all to "
                    "one shape, with a value that the loss leaves out"
                )
            longer = block.new_full((len(block), self.lengths[name], *block.shape[2:]), pad)
            longer[:, : block.shape[1]] = block
            if lengths is not None:
                longer[torch.arange(longer.shape[1]) >= lengths[:, None]] = pad
            yield longer


def _lengths_of(stored: Stored, lead: str, pad: float, padder: _Padder) -> Iterator[Tensor]:
    """Each block's, if a mask is to be made of them. It refuses padding that cannot be extended."""
    mask = _mask_in(stored)
    masks = stored.blocks_of(mask) if mask else None
    given = stored.blocks_of("lengths") if "lengths" in stored.inputs else None
    for block, known in stored.blocks_of(lead):
        rows, width = block.shape[:2]
        lengths = known if given is None else next(given)[0].reshape(-1).long()
        if masks is not None:
            present = next(masks)[0].reshape(rows, -1) != 0
        elif lengths is not None:
            yield lengths
            continue
        else:
            present = (block != pad).reshape(rows, width, -1).any(2)
        # A mask that is true for padding starts with zeros too, and cannot be extended with them.
        on_left = bool((~present[:, 0] & present[:, -1]).any())
        inside = bool((present[:, 1:] & ~present[:, :-1]).any())
        changes = padder.made or width < padder.lengths[lead]
        if changes and on_left and (mask or _is_only_leading(present)):
            raise InputError(
                f"{lead!r} is padded on the left, or its mask is true for padding, so podring "
                "cannot pad it further; pad on the right with a mask that is true for tokens, or "
                "pad every batch to one length"
            )
        if padder.made and inside and not mask and not present[:, -1].all():
            raise InputError(
                f"podring cannot make {padder.made[0]!r}, since {pad:g} is both among the items of "
                f"{lead!r} and at their end; put it in each batch, or give lists without padding"
            )
        yield present.sum(1) if mask else width - (~present).flip(1).cumprod(1).sum(1)


def _mask_in(stored: Stored) -> str | None:
    return next((name for name in stored.inputs if MADE.get(name) == "mask"), None)


def _is_only_leading(present: Tensor) -> bool:
    return not (present[:, :-1] & ~present[:, 1:]).any()


def _pad_beside(stored: Stored, name: str, lead: str, pad: float) -> float:
    """What a loader puts where the tokens are padded: True, if it is a `padding_mask`."""
    for (block, lengths), (ids, _) in zip(
        stored.blocks_of(name), stored.blocks_of(lead), strict=True
    ):
        if lengths is not None or block.shape != ids.shape or ids.dim() > 2:
            break
        if len(values := block[ids[:, -1] == pad, -1]) > 0:
            return float(values[0])
    return 0


def _pad_shown(stored: Stored, lead: str) -> int | None:
    """The value in the places that a mask leaves out. Or else one that occurs only at the ends of
    rows, or only at their starts, and there several times in a row."""
    extent = stored.extents[lead]
    if extent.is_exact or stored.inputs[lead].dim() > 1:
        return None
    if mask := _mask_in(stored):
        pairs = zip(stored.blocks_of(lead), stored.blocks_of(mask), strict=True)
        hidden = (ids[kept == 0] for (ids, _), (kept, _) in pairs if ids.shape == kept.shape)
        return next((int(values[0]) for values in hidden if len(values) > 0), None)
    for end, before in ((-1, -2), (0, 1)):
        runs: Counter[int] = Counter()
        for block, _ in stored.blocks_of(lead):
            if block.shape[1] > 1:
                runs.update(block[block[:, end] == block[:, before], end].tolist())
        for value, _ in runs.most_common(1):
            blocks = (x if end == 0 else x.flip(1) for x, _ in stored.blocks_of(lead))
            if all(_is_only_leading(block != value) for block in blocks):
                return value
    return None
