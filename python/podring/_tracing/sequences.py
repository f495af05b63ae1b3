"""Stand-ins for the parts of torch.nn that branch on a sequence's length or mask.

A packed sequence stays padded and carries its lengths, so its shape follows from the batch's.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.nn.modules import transformer
from torch.nn.utils import rnn

from .errors import TraceError
from .recurrent import with_lengths


class Packed(rnn.PackedSequence):
    padded: Tensor  # [batch, time, ...]
    lengths: Tensor

    def __new__(cls, padded: Tensor, lengths: Tensor) -> Packed:
        packed = tuple.__new__(cls, (None,) * len(cls._fields))
        packed.padded, packed.lengths = padded, lengths
        return packed

    def __getattribute__(self, name: str) -> Any:
        if name in rnn.PackedSequence._fields:
            raise TraceError(
                f"it reads a packed sequence's {name}, whose size depends on the data; "
                "work on the result of pad_packed_sequence, with a mask"
            )
        return super().__getattribute__(name)


def _pack(
    input: Tensor,
    lengths: object,
    batch_first: bool = False,
    enforce_sorted: bool = True,
) -> Packed:
    if not isinstance(lengths, Tensor):
        raise TraceError("pack_padded_sequence gets a list; pass the lengths as a tensor")
    return Packed(input if batch_first else input.transpose(0, 1), lengths.long())


def _pad(
    sequence: Packed,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    padded, lengths = sequence.padded, sequence.lengths
    features = (1,) * (padded.dim() - 2)
    if total_length not in (None, padded.shape[1]):
        widths = (0, 0) * len(features) + (0, total_length - padded.shape[1])
        padded = nn.functional.pad(padded, widths)
    ended = torch.arange(padded.shape[1]) >= lengths.unsqueeze(1)
    padded = padded.masked_fill(ended.view(*ended.shape, *features), padding_value)
    return padded if batch_first else padded.transpose(0, 1), lengths


def _taking_packed(forward: Callable[..., Any]) -> Callable[..., Any]:
    def run(layer: nn.RNNBase, input: Any, hx: Any = None) -> Any:
        if not isinstance(input, Packed):
            return forward(layer, input, hx)
        with mock.patch.object(layer, "batch_first", new=True), with_lengths(input.lengths):
            output, state = forward(layer, input.padded, hx)
        return Packed(output, input.lengths), state

    return run


def _is_causal_only_if_told(_mask: Any, is_causal: bool | None = None, _size: Any = None) -> bool:
    """PyTorch compares the mask with a causal one, only to choose a faster kernel."""
    return is_causal is True


def _call_stand_in(*args: Any, _stand_in: Callable[..., Any], **kwargs: Any) -> Any:
    return _stand_in(*args, **kwargs)


@contextlib.contextmanager
def _redirected(function: Any, stand_in: Callable[..., Any]) -> Iterator[None]:
    """It changes the function itself, which a model's module may have imported by name."""
    before = function.__code__, function.__kwdefaults__
    function.__code__, function.__kwdefaults__ = _call_stand_in.__code__, {"_stand_in": stand_in}
    try:
        yield
    finally:
        function.__code__, function.__kwdefaults__ = before


@contextlib.contextmanager
def sequence_stand_ins() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(_redirected(rnn.pack_padded_sequence, _pack))
        stack.enter_context(_redirected(rnn.pad_packed_sequence, _pad))
        stack.enter_context(
            _redirected(transformer._detect_is_causal_mask, _is_causal_only_if_told)
        )
        for layer in (nn.LSTM, nn.GRU, nn.RNN):
            stack.enter_context(mock.patch.object(layer, "forward", _taking_packed(layer.forward)))
        yield
