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

from tests.parity.pytorch import loss_on

# Distances from a kink, relative to the root mean square of the layer's activations.
RELU_MARGIN = 3e-5
POOL_MARGIN = 3e-6
# Closer values come from equal patches of the image, and then either winner gives the same
# gradient. Such ties are all over the black background, and stay in the test.
EXACT_TIE = 1e-12


def clear_of_kinks(model, split, first, count):
    """Moves the model's biases and filters slightly, until for these samples no ReLU's input is
    near zero and no pooling window has a near tie."""
    random = torch.Generator().manual_seed(first)
    for _ in range(100):
        double = copy.deepcopy(model).double()
        with torch.no_grad(), _KinkAvoider(random) as avoider:
            loss_on(double, split, first, count)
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
        self._weight = None  # The last one applied.
        self._bias = None  # The last one added. In the zoo it reaches the next ReLU unscaled.

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in (functional.conv2d, functional.linear):
            self._weight, self._bias = args[1:3]
        elif function is functional.batch_norm:
            self._bias = kwargs["bias"]
        elif function is functional.relu:
            self._move_off_zero(args[0])
        elif function is functional.max_pool2d:
            self._shake_filters(_channels_with_near_ties(args[0], window=args[1]))
        return function(*args, **kwargs)

    def _shake_filters(self, channels):
        filters = self._weight[channels]
        noise = torch.randn(filters.shape, generator=self._random, dtype=filters.dtype)
        self._weight[channels] = filters * (1 + 1e-2 * noise)
        self.saw_near_tie |= bool(channels.any())

    def _move_off_zero(self, x):
        margin = RELU_MARGIN * x.square().mean().sqrt()
        for channel in range(x.shape[1]):
            while x[:, channel].abs().min() < margin:
                x[:, channel] += 2 * margin
                self._bias[channel] += 2 * margin


def _channels_with_near_ties(x, window):
    windows = x.unfold(2, window, window).unfold(3, window, window).flatten(-2)
    gaps = (windows.amax(-1, keepdim=True) - windows) / x.square().mean().sqrt()
    return ((gaps > EXACT_TIE) & (gaps < POOL_MARGIN)).any((0, 2, 3, 4))
