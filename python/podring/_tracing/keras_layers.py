"""Keras's layers in terms of torch.nn.functional, whose calls the tuned stages know.

A stand-in takes and returns what the layer's `call` does, so it moves the channels to the front
and back again. simplify.py cancels those moves. Any other layer runs through Keras's backend.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .errors import TraceError
from .keras_library import built_in_name
from .keras_weights import Layout, is_plain

# With this many values for each sample and channel, Bessel's correction is too small to matter.
MANY_POSITIONS = 16


@dataclass
class Pass:
    """One run of a model."""

    stored: dict[int, Tensor]  # By the id of the Keras variable, like the next.
    layouts: dict[int, Layout]
    logits: dict[int, list[Tensor]] = field(default_factory=dict)  # By the id of the layer.

    def weight(self, variable: Any) -> Any:
        return None if variable is None else self.stored[id(variable)]

    def activate(self, layer: Any, x: Tensor) -> Tensor:
        self.logits.setdefault(id(layer), []).append(x)
        activated: Tensor = layer.activation(x)
        return activated


# It gets the pass, the layer, and the arguments of its `call`. None leaves the call to Keras.
StandIn = Callable[..., Any]


def _channels_first(layer: Any, x: Tensor) -> Tensor:
    return x.movedim(-1, 1) if layer.data_format == "channels_last" else x


def _channels_back(layer: Any, x: Tensor) -> Tensor:
    return x.movedim(1, -1) if layer.data_format == "channels_last" else x


def _margins(
    padding: str, x: Tensor, window: Sequence[int], strides: Sequence[int]
) -> list[tuple[int, int]]:
    """Before and after each spatial axis. An odd margin is wider at the end."""
    margins = []
    for length, size, stride in zip(x.shape[2:], window, strides, strict=True):
        total = max((math.ceil(length / stride) - 1) * stride + size - length, 0)
        same = (total // 2, total - total // 2)
        margins.append({"valid": (0, 0), "causal": (size - 1, 0), "same": same}[padding])
    return margins


def _padded(x: Tensor, margins: Sequence[Sequence[int]], value: float = 0) -> Tensor:
    widths = [width for margin in reversed(margins) for width in margin]
    return functional.pad(x, widths, value=value) if any(widths) else x


def _convolved(layer: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    sizes = zip(layer.kernel_size, layer.dilation_rate, strict=True)
    window = [(size - 1) * dilation + 1 for size, dilation in sizes]
    margins = _margins(layer.padding, x, window, layer.strides)
    even = all(before == after for before, after in margins)
    padding = [before if even else 0 for before, _ in margins]
    convolve = functional.conv1d if x.dim() == 3 else functional.conv2d
    groups = x.shape[1] // weight.shape[1]
    x = x if even else _padded(x, margins)
    return convolve(x, weight, bias, layer.strides, padding, layer.dilation_rate, groups)


def _convolution(run: Pass, layer: Any, inputs: Tensor) -> Tensor:
    weight, bias = run.weight(layer.kernel), run.weight(layer.bias)
    x = _convolved(layer, _channels_first(layer, inputs), weight, bias)
    return run.activate(layer, _channels_back(layer, x))


def _separable_convolution(run: Pass, layer: Any, inputs: Tensor) -> Tensor:
    x = _convolved(layer, _channels_first(layer, inputs), run.weight(layer.depthwise_kernel), None)
    convolve = functional.conv1d if x.dim() == 3 else functional.conv2d
    x = convolve(x, run.weight(layer.pointwise_kernel), run.weight(layer.bias))
    return run.activate(layer, _channels_back(layer, x))


def _transposed_convolution(run: Pass, layer: Any, inputs: Tensor) -> Tensor | None:
    settings = list(zip(layer.kernel_size, layer.strides, strict=True))
    is_usual = layer.output_padding is None and set(layer.dilation_rate) == {1}
    if not is_usual or any(size < stride for size, stride in settings):
        return None
    excess = [size - stride if layer.padding == "same" else 0 for size, stride in settings]
    convolve = functional.conv_transpose1d if inputs.dim() == 3 else functional.conv_transpose2d
    weight, bias = run.weight(layer.kernel), run.weight(layer.bias)
    padding = [each // 2 for each in excess]
    x = convolve(_channels_first(layer, inputs), weight, bias, layer.strides, padding)
    for axis, each in enumerate(excess, 2):
        x = x.narrow(axis, 0, x.shape[axis] - 1) if each % 2 else x
    return run.activate(layer, _channels_back(layer, x))


def _dense(run: Pass, layer: Any, inputs: Tensor, **_: object) -> Tensor:
    *maps, _units = run.layouts[id(layer.kernel)].split
    if len(maps) > 1:
        unflattened = inputs.reshape(-1, *maps).movedim(-1, 1)
        inputs = unflattened.reshape(-1, *inputs.shape[1:])
    x = functional.linear(inputs, run.weight(layer.kernel), run.weight(layer.bias))
    return run.activate(layer, x)


def _activation(run: Pass, layer: Any, inputs: Tensor) -> Tensor:
    return run.activate(layer, inputs)


def _softmax(run: Pass, layer: Any, inputs: Tensor, mask: Tensor | None = None) -> Tensor | None:
    if mask is not None or layer.axis != -1:
        return None
    run.logits.setdefault(id(layer), []).append(inputs)
    return inputs.softmax(-1)


def _embedding(run: Pass, layer: Any, inputs: Tensor) -> Tensor:
    return functional.embedding(inputs.long(), run.weight(layer.embeddings))


def _batch_normalization(
    run: Pass, layer: Any, inputs: Tensor, training: bool = False, mask: Tensor | None = None
) -> Tensor | None:
    if mask is not None or getattr(layer, "renorm", False):
        return None
    x = inputs.movedim(layer.axis, 1)
    mean, variance = run.weight(layer.moving_mean), run.weight(layer.moving_variance)
    measures, share = bool(training and layer.trainable), 1 - layer.momentum
    if measures and math.prod(x.shape[2:]) < MANY_POSITIONS:
        # PyTorch's moving variance has Bessel's correction, and Keras's does not.
        values, axes = x.detach(), [0, *range(2, x.dim())]
        mean.lerp_(values.mean(axes), share)
        variance.lerp_(values.var(axes, correction=0), share)
        mean = variance = None
    scale, shift = run.weight(layer.gamma), run.weight(layer.beta)
    x = functional.batch_norm(x, mean, variance, scale, shift, measures, share, layer.epsilon)
    return x.movedim(1, layer.axis)


def _layer_normalization(run: Pass, layer: Any, inputs: Tensor) -> Tensor | None:
    if layer.rms_scaling or layer.axis not in (-1, [-1], [inputs.dim() - 1]):
        return None
    scale, shift = run.weight(layer.gamma), run.weight(layer.beta)
    return functional.layer_norm(inputs, inputs.shape[-1:], scale, shift, layer.epsilon)


def _normalization(run: Pass, layer: Any, inputs: Tensor) -> Tensor | None:
    """Keras's own call reads copies of the weights, which it made when they were last set."""
    if layer.input_mean is not None:
        return None
    mean = run.weight(layer.adapt_mean).reshape(layer.mean.shape)
    deviation = run.weight(layer.adapt_variance).reshape(mean.shape).sqrt().clamp(min=1e-7)
    result: Tensor = mean + inputs * deviation if layer.invert else (inputs - mean) / deviation
    return result


def _rescaling(_run: Pass, layer: Any, inputs: Tensor) -> Tensor | None:
    if not all(isinstance(number, int | float) for number in (layer.scale, layer.offset)):
        return None
    x = inputs.float() * float(layer.scale)
    return x + float(layer.offset) if layer.offset else x


def _pooling(_run: Pass, layer: Any, inputs: Tensor) -> Tensor | None:
    x = _channels_first(layer, inputs)
    margins = _margins(layer.padding, x, layer.pool_size, layer.strides)
    even = [before for before, after in margins if before == after]
    padding, margins = (even, []) if len(even) == len(margins) else ([0] * len(margins), margins)
    if layer.pool_mode == "max":
        largest = functional.max_pool1d if x.dim() == 3 else functional.max_pool2d
        x = largest(_padded(x, margins, -math.inf), layer.pool_size, layer.strides, padding)
        return _channels_back(layer, x)
    average = functional.avg_pool1d if x.dim() == 3 else functional.avg_pool2d
    window = (layer.pool_size, layer.strides, padding)
    pooled = average(_padded(x, margins), *window, count_include_pad=not any(padding))
    if margins:  # They do not count.
        inside = _padded(torch.ones(1, 1, *x.shape[2:]), margins)
        pooled = pooled / average(inside, *window)
    return _channels_back(layer, pooled)


def _global_average_pooling(_run: Pass, layer: Any, inputs: Tensor) -> Tensor:
    x = functional.adaptive_avg_pool2d(_channels_first(layer, inputs), 1)
    return _channels_back(layer, x) if layer.keepdims else x.reshape(-1, x.shape[1])


def _zero_padding(_run: Pass, layer: Any, inputs: Tensor) -> Tensor:
    return _channels_back(layer, _padded(_channels_first(layer, inputs), layer.padding))


def _up_sampling(_run: Pass, layer: Any, inputs: Tensor) -> Tensor | None:
    if layer.interpolation not in ("nearest", "bilinear"):
        return None
    x = _channels_first(layer, inputs)
    size = [length * factor for length, factor in zip(x.shape[2:], layer.size, strict=True)]
    return _channels_back(layer, functional.interpolate(x, size, mode=layer.interpolation))


def _flatten(_run: Pass, layer: Any, inputs: Tensor) -> Tensor:
    x = inputs.movedim(1, -1) if layer.data_format == "channels_first" else inputs
    return x.reshape(-1, math.prod(x.shape[1:]))


STAND_INS: dict[str, StandIn] = {
    "Activation": _activation,
    "BatchNormalization": _batch_normalization,
    "Dense": _dense,
    "Embedding": _embedding,
    "Flatten": _flatten,
    "GlobalAveragePooling2D": _global_average_pooling,
    "LayerNormalization": _layer_normalization,
    "Normalization": _normalization,
    "Rescaling": _rescaling,
    "Softmax": _softmax,
    "UpSampling2D": _up_sampling,
    "ZeroPadding2D": _zero_padding,
    **dict.fromkeys(("AveragePooling1D", "AveragePooling2D"), _pooling),
    **dict.fromkeys(("MaxPooling1D", "MaxPooling2D"), _pooling),
    **dict.fromkeys(("Conv1D", "Conv2D", "DepthwiseConv1D", "DepthwiseConv2D"), _convolution),
    **dict.fromkeys(("Conv1DTranspose", "Conv2DTranspose"), _transposed_convolution),
    **dict.fromkeys(("SeparableConv1D", "SeparableConv2D"), _separable_convolution),
}


def stand_in_for(layer: Any) -> StandIn | None:
    return STAND_INS.get(built_in_name(layer)) if is_plain(layer) else None


def _dropout(
    inputs: Tensor, rate: float, noise_shape: Sequence[int | None] | None = None, **_: object
) -> Tensor:
    if noise_shape is None:
        return functional.dropout(inputs, rate)
    lengths = zip(noise_shape, inputs.shape[-len(noise_shape) :], strict=True)
    ones = inputs.new_ones([own if given is None else given for given, own in lengths])
    return inputs * functional.dropout(ones, rate)


def _normal(shape: Sequence[int], mean: float = 0, stddev: float = 1, **_: object) -> Tensor:
    return torch.randn(shape) * stddev + mean


def _uniform(shape: Sequence[int], minval: float = 0, maxval: float = 1, **_: object) -> Tensor:
    return torch.rand(shape) * (maxval - minval) + minval


def _unseeded(draw: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def function(*args: Any, seed: object = None, **kwargs: Any) -> Tensor:
        if isinstance(seed, int):
            raise TraceError("one seed gives each step the same draw; use a SeedGenerator")
        return draw(*args, **kwargs)

    return function


# For the backend's functions of these names, whose seeds a trace would fix for all steps.
RANDOM_FUNCTIONS = {
    "dropout": _unseeded(_dropout),
    "normal": _unseeded(_normal),
    "uniform": _unseeded(_uniform),
}
