"""Finds states at which float32 and float64 differentiate the same smooth function.

ReLU and max pooling have kinks. When an input lies within rounding of one, float32 may take the
other branch than float64, and the gradient jumps by a thousand times its rounding error. Among
resnet20's millions of activations that happens in most steps, to PyTorch and podring at random, so
the ratio of their errors would be noise. Taking the kinks away lets every step be held to rounding.
"""

import copy

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

# Distances from a kink, relative to the root mean square of the layer's activations.
RELU_MARGIN = 3e-5
POOL_MARGIN = 3e-6
# Closer values come from equal patches of the image, and then either winner gives the same
# gradient. Such ties are all over the black background, and stay in the test.
EXACT_TIE = 1e-12
KINKS = {functional.relu: [0], functional.hardswish: [-3, 3], functional.hardsigmoid: [-3, 3]}


def clear_of_kinks(model, forward, seed):
    """Moves the model's biases and filters slightly, until in forward(model in float64) no
    activation's input is near a kink and no pooling window has a near tie."""
    random = torch.Generator().manual_seed(seed)
    for _ in range(100):
        double = copy.deepcopy(model).double()
        with torch.no_grad(), _KinkAvoider(random) as avoider:
            forward(double)
        for parameter, moved in zip(model.parameters(), double.parameters(), strict=True):
            parameter.data.copy_(moved)
        if not avoider.saw_near_tie:
            return
    raise AssertionError("a near tie is left")


class _KinkAvoider(TorchFunctionMode):
    def __init__(self, random):
        super().__init__()
        self.saw_near_tie = False
        self._random = random
        self._filters = []  # Those applied since the last pooling.
        self._bias = None  # The last one added. In our models it reaches the next kink unscaled.

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in (functional.conv2d, functional.conv_transpose2d, functional.linear):
            self._filters.append(args[1])
            self._bias = args[2]
        elif function is functional.batch_norm:
            self._bias = kwargs["bias"]
        elif function in KINKS:
            self._move_off(args[0], KINKS[function])
        elif function is functional.max_pool2d:
            self._shake_filters(_channels_with_near_ties(*args, **kwargs))
        return function(*args, **kwargs)

    def _shake_filters(self, channels):
        weights, self._filters = self._filters, []
        if sum(map(len, weights)) != len(channels):  # Or else they were concatenated.
            weights = weights[-1:]
        for weight, tied in zip(weights, channels.split(list(map(len, weights))), strict=True):
            noise = torch.randn(weight[tied].shape, generator=self._random, dtype=weight.dtype)
            weight[tied] *= 1 + 1e-2 * noise
        self.saw_near_tie |= bool(channels.any())

    def _move_off(self, x, kinks):
        margin = RELU_MARGIN * x.square().mean().sqrt()
        while True:
            distances = torch.stack([(x - kink).abs() for kink in kinks]).transpose(0, 2)
            near = distances.flatten(1).amin(1) < margin
            if not near.any():
                return
            x[:, near] += 2 * margin
            self._bias[near] += 2 * margin


def _channels_with_near_ties(x, window, stride=None, padding=0, **_):
    stride = stride or window
    padded = functional.pad(x, [padding] * 4, value=-torch.inf)
    windows = padded.unfold(2, window, stride).unfold(3, window, stride).flatten(-2)
    gaps = (windows.amax(-1, keepdim=True) - windows) / x.square().mean().sqrt()
    return ((gaps > EXACT_TIE) & (gaps < POOL_MARGIN)).any((0, 2, 3, 4))
