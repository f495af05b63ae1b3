"""Draws a small PyTorch model."""

from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional

IMAGE = (2, 4, 5)
TOKENS, VOCABULARY = 5, 11
ACTIVATIONS = (nn.ReLU, nn.Tanh, nn.GELU, nn.SiLU, nn.Sigmoid, nn.LeakyReLU, nn.ELU, nn.Hardswish)


def per_channel(values, like):
    return values.view(-1, *[1] * (like.dim() - 2))


def channel_means(x):
    return x.detach().transpose(0, 1).flatten(1).mean(1)


class MovingAverage(nn.Module):
    """Keeps a buffer in each of the ways that people write it."""

    STYLES = ("assignment", "in place", ".data in place", ".data assignment")

    def __init__(self, width, style):
        super().__init__()
        self.style = style
        self.register_buffer("mean", torch.rand(width))
        self.register_buffer("steps", torch.tensor(0.0))

    def extra_repr(self):
        return self.style

    def forward(self, x):
        if self.training and self.style == "assignment":
            x = x * per_channel(1 + self.mean.tanh() / 2, x)
            self.mean = 0.7 * self.mean + 0.3 * channel_means(x)
            self.steps = self.steps + 1
        elif self.training and self.style == "in place":
            self.mean.lerp_(channel_means(x), 0.3)
            self.steps += 1
        elif self.training and self.style == ".data in place":
            self.mean.data.mul_(0.7).add_(channel_means(x), alpha=0.3)
        elif self.training:
            self.mean.data = 0.7 * self.mean.data + 0.3 * channel_means(x)
        return (x - per_channel(self.mean, x)) * (1 + 1 / (2 + self.steps))


class Gate(nn.Module):
    """Has a parameter, a constant outside the state_dict, a cache, and a parameter left unused."""

    def __init__(self, width):
        super().__init__()
        self.gain, self.unused = nn.Parameter(torch.rand(width)), nn.Parameter(torch.rand(2))
        self.register_buffer("offset", torch.rand(width), persistent=False)
        self.ramp = None

    def forward(self, x):
        if self.ramp is None:
            self.ramp = torch.linspace(0.5, 1, len(self.gain), dtype=x.dtype)
        return x * per_channel(self.gain * self.ramp, x) + per_channel(self.offset, x)


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class Twice(nn.Sequential):
    def forward(self, x):
        return super().forward(super().forward(x).tanh())


class StopGradient(nn.Sequential):
    def forward(self, x):
        with torch.no_grad():
            gate = super().forward(x).sigmoid()
        return x * gate


class FrozenNorm(nn.Sequential):
    """Stays in eval mode, as batch norm often does in fine-tuning."""

    def train(self, mode=True):
        return super().train(False)


class Pooled(nn.Module):
    def forward(self, tokens):
        return tokens.mean(1)


class StepCounter(nn.Module):
    steps = 0

    def forward(self, x):
        self.steps += 1
        return x * min(1, self.steps / 100)


class Hooked(nn.Module):
    def forward(self, x):
        if x.requires_grad:
            x.register_hook(functional.hardtanh)
        return x


@dataclass
class Net:
    module: nn.Module
    form: str  # "flat", "image" or "tokens".
    sample_shape: tuple[int, ...]
    output_shape: tuple[int, ...]

    def has(self, *kinds):
        return any(isinstance(module, kinds) for module in self.module.modules())

    @property
    def measures_batches(self):
        """Then each replica has statistics of its own, as in DDP."""
        return self.has(nn.modules.batchnorm._BatchNorm, MovingAverage)

    def draw_inputs(self, count):
        if self.form == "tokens":
            return torch.randint(VOCABULARY, (count, *self.sample_shape))
        return torch.randn(count, *self.sample_shape)


def draw_block(random, width, image):
    def mixer(bias=True):
        if not image:
            return nn.Linear(width, width, bias=bias)
        size, groups = random.choice([1, 3]), random.choice([1, 1, 2, width])
        return nn.Conv2d(width, width, size, padding=size // 2, groups=groups, bias=bias)

    def batch_norm(kind=nn.BatchNorm2d if image else nn.BatchNorm1d):
        affine, tracks = (random.random() < 0.8 for _ in range(2))
        return kind(width, 1e-2, random.choice([0.1, 0.5]), affine, tracks)

    def tied():
        first, second = (nn.Conv2d(width, width, 1) if image else mixer() for _ in range(2))
        second.weight = first.weight
        return nn.Sequential(first, nn.Tanh(), second)

    def activation():
        return random.choice(ACTIVATIONS)()

    weighted = [
        (4, lambda: nn.Sequential(mixer(random.random() < 0.7), activation())),
        (3, lambda: nn.Sequential(mixer(), batch_norm(), activation())),
        (4, lambda: MovingAverage(width, random.choice(MovingAverage.STYLES))),
        (2, lambda: Residual(mixer(), activation())),
        (2, lambda: Twice(mixer())),
        (2, tied),
        (2, lambda: Gate(width)),
        (1, lambda: StopGradient(mixer())),
        (1, lambda: nn.GroupNorm(2, width, 1e-2) if image else nn.LayerNorm(width, 1e-2)),
        (1, lambda: FrozenNorm((nn.BatchNorm2d if image else nn.BatchNorm1d)(width))),
        (1, lambda: nn.utils.parametrizations.weight_norm(mixer())),
        (0.5, lambda: batch_norm(nn.SyncBatchNorm)),
        (0.2, lambda: random.choice([StepCounter, Hooked])()),
    ]
    weights, makers = zip(*weighted, strict=True)
    return random.choices(makers, weights)[0]()


def draw_net(random, outputs, *, per_pixel):
    """The first layer is frozen at times, and the last never."""
    form = "image" if per_pixel else random.choice(["flat", "flat", "image", "tokens"])
    width = random.choice([4, 6])
    if form == "image":
        shape, stem = IMAGE, nn.Conv2d(IMAGE[0], width, 3, padding=1)
    elif form == "flat":
        shape = (random.choice([5, 7]),)
        stem = nn.Linear(shape[0], width)
    else:
        padding = random.choice([None, 0])
        shape, stem = (TOKENS,), nn.Sequential(nn.Embedding(VOCABULARY, width, padding), Pooled())
    blocks = [draw_block(random, width, form == "image") for _ in range(random.randint(1, 3))]
    body = nn.Sequential(stem, *blocks)
    frozen_share = random.choice([0, 0, 0.3])
    for parameter in body.parameters():
        parameter.requires_grad_(random.random() >= frozen_share)
    if any(isinstance(block, Hooked) for block in blocks):
        stem.requires_grad_(True)

    if per_pixel:
        head = [nn.Conv2d(width, outputs, 1)]
    elif form == "image":
        pool, side = random.choice([(nn.MaxPool2d(2), 2), (nn.AdaptiveAvgPool2d(1), 1)])
        head = [pool, nn.Flatten(), nn.Linear(width * side * side, outputs)]
    else:
        head = [nn.Linear(width, outputs)]
    output_shape = (outputs, *IMAGE[1:]) if per_pixel else (outputs,)
    return Net(nn.Sequential(*body, *head), form, shape, output_shape)
