"""Decides which of a dataset's columns each parameter of forward gets, and in which form."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from .catalog import FEATURES, Catalog, Column
from .errors import TraceError, describe
from .graph import Json
from .labels import CLASS, Labels
from .outputs import tensors_of
from .padding import IGNORED_LABEL, list_encoding, pad_id_of, with_masks
from .parameters import Parameters
from .probing import EXAMPLE_BATCH, in_mode
from .search import search
from .sequences import sequence_stand_ins
from .signature import Argument, Signature

Layout = tuple[dict[str, Argument], list[Column]]

MOST_LISTED = 12


@sequence_stand_ins()
def bind(model: nn.Module, catalog: Catalog, *, has_loss: bool) -> Signature:
    """The first way to call the model that runs. Its targets are left for with_targets."""
    parameters = Parameters(model)
    catalog = with_masks(parameters, catalog)
    labels = [label.name for label in catalog.labels]
    targets = parameters.for_targets(labels, catalog.columns)
    missing = [name for name in parameters.required if name not in (*targets, *catalog.columns)]
    # Under another name, a second parameter is the target only if forward then returns its loss.
    presumed = not (has_loss or targets) and len(parameters.required) == 2
    if presumed := presumed and parameters.required[1] in missing:
        targets = (missing.pop(),)
    if has_loss:
        targets = tuple(name for name in targets if name in parameters.required)

    failures = []
    for layout in _layouts(parameters, catalog, targets):
        try:
            signature = _fit(model, layout, targets, catalog.labels, must_give_loss=presumed)
        except TraceError as error:
            failures.append(error)
        else:
            encodings = _list_encodings(model, catalog, layout[1])
            padded = any(name in catalog.padded for name in labels)
            return replace(
                signature, label_names=tuple(labels), encodings=encodings, padded_label=padded
            )
    if failures and not (presumed and catalog.columns):
        raise failures[0]
    for column in catalog.columns.values():
        if (
            column.sources != (column.name,)
            and not column.exact
            and column.name not in parameters.names
        ):
            raise TraceError(
                f"--input names {column.name!r}, but forward takes {_listed(parameters.names)}"
            )
    offered = _listed(list(catalog.columns)) or "no named columns"
    lacking = [*missing, *(targets if presumed else ())]
    raise TraceError(
        f"forward takes {_listed(lacking) or 'no input'}, but the data has {offered}; "
        "name the parameters after the columns, or pass --input PARAMETER=COLUMN,..."
        + (f" (with the label as {targets[0]!r}, {failures[0]})" if failures else "")
    )


def _list_encodings(model: nn.Module, catalog: Catalog, inputs: list[Column]) -> tuple[Json, ...]:
    """The first list that forward takes is that of the tokens, and so gets the model's pad id."""
    tokens = next((column.sources[0] for column in inputs if catalog.is_list(column)), "")
    labels = {label.name: IGNORED_LABEL for label in catalog.labels}
    pads = {tokens: pad_id_of(model) or 0} | labels
    return tuple(
        list_encoding(name, length, pads.get(name, 0), label=name in labels)
        for name, length in catalog.padded.items()
    )


def _layouts(
    parameters: Parameters, catalog: Catalog, targets: tuple[str, ...]
) -> Iterator[Layout]:
    columns, features = catalog.columns, catalog.features
    required = [name for name in parameters.required if name not in targets]
    named = [name for name in parameters.names if name in columns]
    usable = [column for column in columns.values() if not column.fault]
    first = parameters.positional[0] if parameters.positional else parameters.rest
    by_name: dict[str, Argument] = {name: name for name in named}

    if parameters.rest and (rest := [n for n in columns if n.startswith(f"{parameters.rest}_")]):
        yield by_name | {parameters.rest: tuple(rest)}, [columns[name] for name in named + rest]
        return
    is_all = features is not None and named == [first] == [features.name]
    chosen = len(named) == 1 and columns[named[0]].sources != (named[0],)  # By --input.
    if named and set(required) <= set(named) and (chosen or not is_all):
        yield by_name, [columns[name] for name in named]
    if first is None or required not in ([], [first]) or chosen or set(named) - {first}:
        return
    if features is not None:
        only = (FEATURES,) if first == parameters.rest else FEATURES
        yield {first: only}, [replace(features, name=FEATURES)]
    if len(usable) > 1 or features is None:
        names = [column.name for column in usable]
        if parameters.rest_by_name and not required:
            yield {parameters.rest_by_name: frozenset(names)}, usable
        if first != parameters.rest:
            yield {first: frozenset(names)}, usable
        # A table's columns come in no order that a model could count on.
        if all(column.exact for column in usable):
            yield {first: tuple(names)}, usable


def _fit(
    model: nn.Module,
    layout: Layout,
    targets: tuple[str, ...],
    labels: tuple[Labels, ...],
    *,
    must_give_loss: bool,
) -> Signature:
    arguments, columns = layout
    for column in columns:
        if column.fault:
            raise TraceError(column.fault)
    lone = len(columns) == 1
    forms = [column.forms(lone=lone) for column in columns]
    signature = Signature(
        {column.name: options[0] for column, options in zip(columns, forms, strict=True)},
        arguments,
        {
            column.name: column.sources
            for column in columns
            if not (lone and column.name == FEATURES)
        },
        targets,
    )
    if set(targets) & set(Parameters(model).required):
        for label in labels if len(targets) == len(labels) else [Labels.joined(labels)]:
            likely = [form for sample in forms[0][:3] for form in label.forms(sample.shape, None)]
            forms.append([CLASS, *(forms[0] if lone else ()), torch.zeros(1), *likely])

    def run(batches: list[Tensor]) -> None:
        with in_mode(model, training=True):
            output = signature.call(model, batches[: len(columns)], batches[len(columns) :])
        if isinstance(output, Tensor) and output.dim() > 0 and len(output) != EXAMPLE_BATCH:
            raise TraceError(f"it turns a batch of {EXAMPLE_BATCH} into {list(output.shape)}")
        if must_give_loss and all(tensor.dim() > 0 for _, tensor in tensors_of(output)):
            raise TraceError("forward takes a target, but returns no loss")

    try:
        found = search(forms, run)
    except Exception as error:
        raise TraceError(_misfit({c.name: c for c in columns}, describe(error))) from error
    return replace(signature, inputs=dict(zip(signature.inputs, found, strict=False)))


def _misfit(columns: Mapping[str, Column], cause: str) -> str:
    shapes = {name: "x".join(map(str, column.dims)) or "1" for name, column in columns.items()}
    flags = "--shape, --label-column or --ignore-columns" if FEATURES in columns else "--input"
    fix = "the data" if any(c.exact for c in columns.values()) else f"else pass {flags}"
    listed = ", ".join(f"{name} ({shape})" for name, shape in list(shapes.items())[:MOST_LISTED])
    given = f"samples of shape {shapes[FEATURES]}" if list(columns) == [FEATURES] else listed
    if list(columns) == [FEATURES] and columns[FEATURES].sources:
        given += f", from {_listed(columns[FEATURES].sources)}"
    return f"the model does not run on {given} ({cause}); change the model, or {fix}"


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_LISTED} more" if len(names) > MOST_LISTED else ""
    return ", ".join(map(repr, names[:MOST_LISTED])) + more
