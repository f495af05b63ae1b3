"""The loop over time of Keras's recurrent layers, whose own would fix the batch size in a trace."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .keras_layers import Pass
from .keras_library import built_in_name

RECURRENT = ("LSTM", "GRU", "SimpleRNN")


def inner_loop(
    run: Pass,
    layer: Any,
    sequences: Tensor,
    initial_state: list[Tensor],
    mask: Any,
    training: bool = False,
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """As the layer's method of that name: the last output, all outputs, and the last states."""
    mask = mask[0] if isinstance(mask, list | tuple) else mask
    if layer.go_backwards:
        sequences, mask = sequences.flip(1), None if mask is None else mask.flip(1)
    if mask is None and _is_as_in_torch(layer, training):
        return _whole_layer(run, layer, sequences, initial_state)
    states = initial_state
    outputs = [torch.zeros_like(states[0])]
    for step, values in enumerate(sequences.unbind(1)):
        output, following = layer.cell(values, states, training=training)
        following = list(following) if isinstance(following, list | tuple) else [following]
        if mask is not None:
            present = mask[:, step, None]
            output = output.where(present, outputs[0 if layer.zero_output_for_mask else -1])
            following = [
                new.where(present, old) for new, old in zip(following, states, strict=True)
            ]
        outputs.append(output)
        states = following
    return outputs[-1], torch.stack(outputs[1:], 1), states


def _is_as_in_torch(layer: Any, training: bool) -> bool:
    cell = layer.cell
    if built_in_name(layer) == "SimpleRNN" or not getattr(cell, "reset_after", True):
        return False
    activations = built_in_name(cell.activation), built_in_name(cell.recurrent_activation)
    drops = training and (cell.dropout or cell.recurrent_dropout)
    return activations == ("tanh", "sigmoid") and not drops


def _whole_layer(
    run: Pass, layer: Any, sequences: Tensor, states: list[Tensor]
) -> tuple[Tensor, Tensor, list[Tensor]]:
    cell, is_lstm = layer.cell, built_in_name(layer) == "LSTM"
    weights = [run.weight(cell.kernel), run.weight(cell.recurrent_kernel)]
    if cell.use_bias:
        bias = run.weight(cell.bias)
        weights += [bias, torch.zeros_like(bias)] if is_lstm else bias.unbind()
    settings = (cell.use_bias, 1, 0.0, False, False, True)  # One layer and direction, batch first.
    states = [state.unsqueeze(0) for state in states]
    if is_lstm:
        outputs, *states = torch.lstm(sequences, states, weights, *settings)
    else:
        # Keras has the update gate before the reset gate.
        gates = [weight.chunk(3) for weight in weights]
        weights = [torch.cat([reset, update, new]) for update, reset, new in gates]
        outputs, *states = torch.gru(sequences, states[0], weights, *settings)
    return outputs[:, -1], outputs, [state[0] for state in states]
