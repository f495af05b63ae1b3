"""Modules and functions of a batch of [4, 6, 8] samples, in groups.

Each group is exported as one model, because an import takes a second or two.
"""

import math

import torch
from torch import nn
from torch.nn import functional as fn

SAMPLE_DIMS = (4, 6, 8)


class Using(nn.Module):
    """A function of a module and the batch."""

    def __init__(self, module, function):
        super().__init__()
        self.module = module
        self.function = function

    def forward(self, x):
        return self.function(self.module, x)


def on_rows(module):
    return Using(module, lambda module, x: module(x[:, 0]))


def on_volumes(module):
    return Using(module, lambda module, x: module(x[:, None]))


def whole(x):
    return (3 * x).long()


def writes_in_place(x):
    y = x * 2
    y += x
    torch.relu_(y)
    z = y.flatten(1).mul_(3).clamp_(max=2)
    return z, torch.empty_like(x).copy_(x[:, :1]), x.clone().masked_fill_(x > 0, 4)


def elementwise():
    plain = "abs atan ceil cos cosh erf exp expm1 floor neg round sign sin sinh square trunc"
    positive = "log log10 log1p log2 reciprocal rsqrt sqrt"
    activations = (
        "celu elu gelu glu hardshrink hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish "
        "relu relu6 selu sigmoid silu softplus softshrink tanh"
    )
    return {
        **{name: getattr(torch, name) for name in plain.split()},
        **{n: lambda x, n=n: getattr(x.abs() + 1, n)() for n in positive.split()},
        **{n: lambda x, n=n: getattr(x.tanh() * 0.9, n)() for n in ("acos", "asin", "tan")},
        **{n: lambda x, n=n: getattr(fn, n)(3 * x) for n in activations.split()},
        "gelu by tanh": nn.GELU("tanh"),
        "softplus with settings": nn.Softplus(2, 1),
        "threshold": nn.Threshold(0.3, -2),
        "prelu": nn.PReLU(4),
        "sums": lambda x: (x + 1, 1 - x, torch.sub(x, x[:, :1], alpha=2), 2 / (x.abs() + 1)),
        "powers": lambda x: (x**2, 2**x, x.abs() ** x.tanh()),
        "rounded division": lambda x: (x // 0.7, x.div(-0.7, rounding_mode="trunc")),
        "remainders": lambda x: (x % -0.7, x.fmod(0.7)),
        "integers": lambda x: (whole(x) // 2, whole(x) % 3, whole(x) / 2, whole(x) * x),
        "extremes": lambda x: (x.maximum(-x), x.minimum(x * x), torch.max(x, x[:, :1])),
        "clamps": lambda x: (x.clamp(-1, 0.5), x.clamp_min(0.2), x.clip(max=x[:, :1])),
        "blends": lambda x: (x.lerp(x * x, 0.3), x.addcmul(x, x, value=2)),
        "comparisons": lambda x: (x > 0, x <= x[:, :1], whole(x) == 1, whole(x) != 0),
        "promotion": lambda x: (whole(x) >= 0.5, whole(x) < x, (x > 0) + (x > 1), x.double() / 3),
        "logic": lambda x: ((x > 0) & (x < 1), (x > 1) | ~(x > 0), x.logical_xor(whole(x))),
        "special values": lambda x: (x.log().isnan(), (1 / x.relu()).isinf()),
        "choices": lambda x: (torch.where(x > 0, x, 2.0), x.masked_fill(x < 0, -3)),
        "in place": writes_in_place,
        "made like": lambda x: (
            x + torch.ones_like(x),
            torch.full_like(x, 2),
            x.new_zeros(x.shape),
        ),
        "ranges": lambda x: (x * torch.arange(1, 17, 2), x + torch.linspace(-1, 2, 8)),
        "constants": lambda x: (
            x * torch.eye(6, 8),
            x * torch.tensor([2.0]),
            x + torch.full([], 3),
        ),
        "the batch size": lambda x: x / x.shape[0] + torch.arange(x.shape[0]).view(-1, 1, 1, 1),
    }


def reductions():
    return {
        "sum": lambda x: (x.sum(1), x.sum((-1, 2), keepdim=True), (x > 0).sum(-1), x + x.sum()),
        "mean": lambda x: (x.mean(-1), x - x.mean(0), x.prod(1), x.logsumexp(2)),
        "extremes": lambda x: (x.amax((2, 3)), x.amin(1), *x.max(2), *x.min(1, True), x - x.max()),
        "places": lambda x: (x.argmax(1), x.argmin(-1, keepdim=True), x + x.argmax()),
        "any and all": lambda x: ((x > 1).any(1), (x > -1).all(-1)),
        "spread": lambda x: (x.var(1), x.std((2, 3), unbiased=False), x / x.std()),
        "with mean": lambda x: (*torch.var_mean(x, 2, correction=2), *torch.std_mean(x, 1)),
        "norms": lambda x: (x.norm(dim=1), x.norm(3, dim=2), x.norm(math.inf, -1), fn.normalize(x)),
        "softmax": lambda x: (x.softmax(1), x.log_softmax(-1), x.cumsum(2)),
        "ranks": lambda x: (*x.topk(2, 1), *x.sort(-1), x.argsort(2, descending=True)),
    }


def shapes():
    def index_by_sample(x):
        return x[torch.arange(x.shape[0]), x[:, :, 0, 0].argmax(1)]

    return {
        "reshapes": lambda x: (x.view(-1, 8).mul(2).view_as(x), x[:, :1].squeeze(1).unsqueeze(-1)),
        "transposes": lambda x: (x.permute(0, 3, 1, 2), x.mT, x.movedim(1, -1), x.swapaxes(1, 2)),
        "batch last": lambda x: x.flatten(1).t().cumsum(0).T,
        "expand": lambda x: (x[:, :1].expand(-1, 3, -1, -1), x[..., :1].expand_as(x)),
        "slices": lambda x: (x[:, 1:, ::2, :-3], x[:, -1], x.narrow(3, -4, 2), x[: x.shape[0]]),
        "splits": lambda x: (*x.split(3, -1), *x.split([1, 3], 1), *x.chunk(4, 2), *x.unbind(1)),
        "joins": lambda x: (torch.cat([x, whole(x)], -1), torch.stack([x, -x], 2)),
        "joins batches": lambda x: torch.cat([x, x * x])[x.shape[0] :],
        "repeats": lambda x: (x.repeat(1, 2, 1, 3), x.tile(2), x.repeat_interleave(2, 1)),
        "flip and roll": lambda x: (x.flip(1, 3), x.roll((2, -9), (2, 3)), x.roll(0, 1)),
        "constant padding": lambda x: (fn.pad(x, (1, 2, 0, -1), value=3), fn.pad(x, (0, 1))),
        **{
            f"{mode} padding": lambda x, mode=mode: fn.pad(x, (2, 1, 0, 3), mode)
            for mode in ("reflect", "replicate", "circular")
        },
        "shuffles": lambda x: (fn.pixel_shuffle(x, 2), fn.pixel_unshuffle(x, 2)),
        "channel shuffle": lambda x: fn.channel_shuffle(x.flatten(1, 2), 3),
        "triangles": lambda x: (x.triu(1), (x > 0).tril()),
        "windows": lambda x: (x.unfold(2, 3, 2), fn.unfold(x, (2, 3), (2, 1), (1, 0), (1, 2))),
        "index": lambda x: (x[:, [2, -1]], x[:, [0, 1], [3, 2]], x[:, :, [[0], [1]], [3, 2]]),
        "index apart": lambda x: x[:, [0, 1], :, [3, 2]].transpose(0, 1),
        "index by sample": index_by_sample,
        "gather": lambda x: (x.gather(1, x.argsort(1)), x.index_select(2, torch.tensor([4, 0]))),
        "one hot": lambda x: fn.one_hot(x.argmax(1), 4),
        "embedding": Using(nn.Embedding(4, 3), lambda table, x: table(x.argmax(1))),
    }


def layers():
    def resized(mode, **options):
        sizes = [{"scale_factor": 2}, {"scale_factor": (1.7, 3)}, {"size": (9, 5)}]
        return lambda x: tuple(fn.interpolate(x, mode=mode, **size, **options) for size in sizes)

    return {
        "conv1d": on_rows(nn.Conv1d(6, 3, 4, padding="same", dilation=1)),
        "conv2d": nn.Conv2d(4, 6, (2, 3), (2, 1), (1, 2), (1, 2), groups=2, bias=False),
        "conv3d": on_volumes(nn.Conv3d(1, 2, 2, padding="valid")),
        "transposed 1d": on_rows(nn.ConvTranspose1d(6, 2, 3, 2)),
        "transposed 2d": nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2, dilation=2),
        "grouped and averaged": nn.Sequential(
            nn.Conv2d(4, 6, 3, groups=2),
            nn.AvgPool2d(3, 1, 1),
            nn.AvgPool2d(3, 2, 1, count_include_pad=False),
        ),
        "weight norm": nn.utils.parametrizations.weight_norm(nn.Conv2d(4, 2, 3)),
        "max pool 1d": Using(nn.MaxPool1d(3), lambda pool, x: pool(x.flatten(1))),
        "max pool": lambda x: (
            fn.max_pool2d(x, 3, 2, ceil_mode=True),
            fn.max_pool2d(x, 2, 1, 1, 2),
        ),
        "max pool 3d": on_volumes(nn.MaxPool3d(2)),
        "average pool": lambda x: (fn.avg_pool2d(x, 3, 2, 1), fn.avg_pool1d(x[:, 0], 2)),
        "rounded up": nn.AvgPool2d(3, 2, 1, ceil_mode=True),
        "uncounted padding": nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
        "adaptive average": lambda x: [fn.adaptive_avg_pool2d(x, n) for n in (1, (3, 5), (7, 8))],
        "adaptive max": lambda x: (
            fn.adaptive_max_pool2d(x, 4),
            fn.adaptive_max_pool1d(x[:, 0], 1),
        ),
        **{mode: resized(mode) for mode in ("nearest", "nearest-exact", "bilinear", "bicubic")},
        "aligned corners": resized("bilinear", align_corners=True),
        "linear": on_rows(nn.Upsample(scale_factor=3, mode="linear")),
        "trilinear": on_volumes(nn.Upsample(scale_factor=2, mode="trilinear")),
        "batch norm": on_rows(nn.BatchNorm1d(6, affine=False)),
        "batch statistics": nn.BatchNorm2d(4, track_running_stats=False),
        "instance norm": nn.InstanceNorm2d(4),
        "tracked instance norm": nn.InstanceNorm2d(4, affine=True, track_running_stats=True),
        "group norm": nn.GroupNorm(2, 4),
        "layer norm": nn.Sequential(
            nn.LayerNorm((6, 8)), nn.LayerNorm(8, elementwise_affine=False)
        ),
        "rms norm": nn.RMSNorm(8),
        "dropout": nn.Sequential(nn.Dropout2d(), nn.AlphaDropout(), nn.Dropout()),
    }


def sequences():
    def attend(x, **options):
        return fn.scaled_dot_product_attention(x, x[:, :, 1:], x[:, :, :-1], **options)

    def all_results(layer, x):
        outputs, states = layer(x[:, 0, :2])
        states = states if isinstance(states, tuple) else [states]
        return outputs, *(state.transpose(0, 1) for state in states)

    def time_first(layer, x):
        return layer(x[:, 0, :2].transpose(0, 1))[0].transpose(0, 1)

    def two_steps(cell, x):
        return cell(x[:, 0, 1], cell(x[:, 0, 0]))

    def decode(layer, x):
        mask = nn.Transformer.generate_square_subsequent_mask(6)
        return layer(x[:, 0], x[:, 1], mask, memory_key_padding_mask=x[:, 2, :, 0] > 1)

    deep = {"num_layers": 2, "bidirectional": True, "batch_first": True, "dropout": 0.5}
    return {
        "linear": nn.Linear(8, 3),
        "bilinear": Using(nn.Bilinear(8, 8, 3), lambda layer, x: layer(x, -x.exp())),
        "products": lambda x: (x @ x.mT, x[:, 0].bmm(x[:, 1].mT), x[:, 0, 0].mv(x[0, 0, 1])),
        "vectors": lambda x: x[:, 0, 0, 0].outer(x[0, 0, 0]) * x[0, 0, 0].dot(x[0, 0, 1]),
        "addmm": lambda x: x[:, 0, 0].addmm(x[:, 0, :, 0], x[0, 1], beta=2, alpha=3),
        "baddbmm": lambda x: x[:, 0, :, :6].baddbmm(x[:, 1], x[:, 2].mT),
        "einsum": lambda x: torch.einsum("b h i d, b h j d -> b i j", x, x.exp()),
        "attention": lambda x: (attend(x), attend(x, is_causal=True, scale=0.2)),
        "masks": lambda x: (attend(x, attn_mask=x[..., :5] > 0.5), attend(x, attn_mask=x[..., 3:])),
        "shared heads": lambda x: fn.scaled_dot_product_attention(
            x, x[:, :2], x[:, 2:], enable_gqa=True
        ),
        "multihead": Using(
            nn.MultiheadAttention(8, 2, batch_first=True), lambda m, x: m(x[:, 0], x[:, 1], x[:, 2])
        ),
        "decoder": Using(nn.TransformerDecoderLayer(8, 2, 16, batch_first=True), decode),
        "lstm": Using(nn.LSTM(8, 5, **deep), all_results),
        "gru": Using(nn.GRU(8, 5, **deep), all_results),
        "rnn": Using(nn.RNN(8, 5, nonlinearity="relu", **deep), all_results),
        "lstm without biases": Using(nn.LSTM(8, 5, bias=False), time_first),
        "rnn with tanh": Using(nn.RNN(8, 5), time_first),
        "lstm cell": Using(nn.LSTMCell(8, 5), two_steps),
        "gru cell": Using(nn.GRUCell(8, 5), two_steps),
        "rnn cell": Using(nn.RNNCell(8, 5), two_steps),
    }


def tuned_nodes():
    """Beside a convolution or a linear layer, these become nodes of their own, not calls."""
    activations = [nn.ReLU6, nn.LeakyReLU, nn.Hardsigmoid, nn.Hardswish, nn.Sigmoid, nn.SiLU]
    excite = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(4, 4, 1), nn.Hardtanh(-0.1, 0.3))
    return {
        **{kind.__name__: nn.Sequential(nn.Conv2d(4, 2, 1), kind()) for kind in activations},
        "depthwise": nn.Sequential(nn.Conv2d(4, 4, 3, 2, 1, groups=4), nn.MaxPool2d(3, 2, 1)),
        "scaled channels": Using(excite, lambda excite, x: x * excite(x) + x),
        "reshaped": nn.Sequential(
            nn.Flatten(),
            nn.Linear(192, 18, bias=False),
            nn.BatchNorm1d(18),
            nn.Dropout(),
            nn.Unflatten(1, (2, 3, 3)),
            nn.BatchNorm2d(2),
            nn.Conv2d(2, 2, 2),
        ),
    }


GROUPS = [elementwise, reductions, shapes, layers, sequences, tuned_nodes]
