"""Draws a loss, an optimizer and a scheduler."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn, optim
from torch.nn import functional
from torch.optim import lr_scheduler

CLASSES = 3


@dataclass
class Loss:
    function: Callable
    target: str  # "class", "pixel classes", "numbers" or "shares".
    sums_over_samples: bool = True
    ignored: int | None = None


def focal(scores, labels):
    losses = functional.cross_entropy(scores, labels, reduction="none")
    return ((1 - (-losses).exp()) ** 2 * losses).mean()


def masked_error(output, numbers):
    mask = (numbers > -0.5).to(output.dtype)
    return ((output - numbers).square() * mask).sum() / mask.sum().clamp(min=1)


def penalized(scores, labels):
    return functional.cross_entropy(scores, labels) + 0.01 * scores.square().sum()


def divergence(scores, shares):
    return functional.kl_div(scores.log_softmax(1), shares, reduction="batchmean")


def dice(scores, shares):
    guesses = scores.sigmoid()
    return 1 - (2 * (guesses * shares).sum() + 1) / (guesses.sum() + shares.sum() + 1)


def root_mean_square(output, numbers):
    return (functional.mse_loss(output, numbers) + 1e-2).sqrt()


def draw_loss(random):
    reduction = random.choice(["mean", "mean", "sum"])
    weights = torch.tensor([random.uniform(0.3, 2) for _ in range(CLASSES)])
    weights = random.choice([None, weights])

    def cross_entropy(target, ignored, reduction=reduction):
        ignore_index = -100 if ignored is None else ignored
        module = nn.CrossEntropyLoss(
            weights,
            ignore_index=ignore_index,
            reduction=reduction,
            label_smoothing=random.choice([0, 0.1]),
        )
        return Loss(module, target, ignored=ignored)

    return random.choice(
        [
            lambda: cross_entropy("class", None),
            lambda: cross_entropy("class", None),
            lambda: cross_entropy("class", 1),
            lambda: cross_entropy("pixel classes", random.choice([None, -100, 255]), "mean"),
            lambda: Loss(random.choice([functional.cross_entropy, focal, penalized]), "class"),
            lambda: Loss(nn.MultiMarginLoss(p=2, reduction=reduction), "class"),
            lambda: Loss(nn.MSELoss(reduction=reduction), "numbers"),
            lambda: Loss(nn.HuberLoss(reduction, delta=0.5), "numbers"),
            lambda: Loss(random.choice([functional.smooth_l1_loss, masked_error]), "numbers"),
            lambda: Loss(nn.BCEWithLogitsLoss(reduction=reduction, pos_weight=weights), "shares"),
            lambda: Loss(divergence, "shares"),
            lambda: Loss(dice, "shares", sums_over_samples=False),
            lambda: Loss(root_mean_square, "numbers", sums_over_samples=False),
        ]
    )()


def draw_targets(loss, count, output_shape, batch_size):
    if loss.target == "numbers":
        return torch.randn(count, *output_shape)
    if loss.target == "shares":
        return torch.randn(count, *output_shape).softmax(1)
    labels = torch.randint(CLASSES, (count, *output_shape[1:]))
    if loss.ignored is not None:
        labels[torch.rand(labels.shape) < 0.3] = loss.ignored
    # PyTorch gives NaN for a batch that is wholly ignored.
    labels[::batch_size] = CLASSES - 1
    return labels


def draw_optimizer(random, names):
    """Returns a function of the model. The last of its parameters' `names` is always trained."""
    kind = random.choice([optim.SGD, optim.SGD, optim.Adam, optim.AdamW, optim.RMSprop])

    def draw_settings():
        settings = {"lr": random.uniform(0.003, 0.02), "weight_decay": random.choice([0, 0.1])}
        if kind is optim.SGD:
            momentum = random.choice([0, 0.5, 0.9])
            nesterov = momentum > 0 and random.random() < 0.3
            return settings | {"momentum": momentum, "nesterov": nesterov}
        # A small epsilon would blow up the rounding error in a gradient that should be 0.
        settings["eps"] = random.choice([1e-2, 1e-3])
        if kind is optim.RMSprop:
            return settings | {
                "momentum": random.choice([0, 0.5]),
                "alpha": random.uniform(0.7, 0.9),
            }
        return settings | {"betas": (random.uniform(0.5, 0.9), random.uniform(0.9, 0.999))}

    defaults = draw_settings()
    if kind is optim.Adam:
        if random.random() < 0.3 and torch.__version__ >= "2.7":
            defaults |= {"decoupled_weight_decay": True}
        defaults |= {"amsgrad": random.random() < 0.05}
    groups = [{}] + [draw_settings() for _ in range(random.choice([0, 0, 1, 2]))]
    left_out = random.choice([0, 0, 0.2])
    group_of = {n: random.randrange(len(groups)) for n in names if random.random() >= left_out}
    group_of[names[-1]] = 0

    def create(model):
        members = [[] for _ in groups]
        for name, parameter in model.named_parameters():
            if name in group_of:
                members[group_of[name]].append(parameter)
        filled = [own | {"params": ps} for own, ps in zip(groups, members, strict=True) if ps]
        return kind(filled, **defaults)

    return create


@dataclass
class Schedule:
    create: Callable
    per_batch: bool = False
    said: str | None = None  # The user's scheduler_step_freq.
    refusal: str | None = None


def draw_schedule(random, epochs, steps):
    def rates(optimizer, factor):
        return [group["lr"] * factor for group in optimizer.param_groups]

    def one_cycle(optimizer):
        # A cycle of hardly more steps than epochs would be taken to count epochs.
        length = max(steps, epochs + 2, 5)
        return lr_scheduler.OneCycleLR(
            optimizer, rates(optimizer, 2), length, cycle_momentum=cycles
        )

    def cyclic(optimizer):
        low, high = rates(optimizer, 0.5), rates(optimizer, 2)
        return lr_scheduler.CyclicLR(
            optimizer, low, high, 2, mode="triangular2", cycle_momentum=False
        )

    def warm_then_cosine(optimizer):
        warm = lr_scheduler.LinearLR(optimizer, 0.2, total_iters=2)
        return lr_scheduler.SequentialLR(
            optimizer, [warm, lr_scheduler.CosineAnnealingLR(optimizer, 6)], [2]
        )

    def chained(optimizer):
        parts = [cyclic(optimizer), lr_scheduler.ExponentialLR(optimizer, 0.9)]
        return lr_scheduler.ChainedScheduler(parts)

    def long_warm_up(optimizer):
        return lr_scheduler.LambdaLR(optimizer, lambda step: min(1, (step + 1) / 30))

    cycles = random.random() < 0.5
    either = random.choice(
        [
            lambda optimizer: lr_scheduler.StepLR(optimizer, 1, 0.6),
            lambda optimizer: lr_scheduler.MultiStepLR(optimizer, [1, 4]),
            lambda optimizer: lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 2),
            lambda optimizer: lr_scheduler.PolynomialLR(optimizer, 8, 2),
            lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda step: 1 / (1 + step)),
            warm_then_cosine,
        ]
    )
    weighted = [
        (5, Schedule(lambda optimizer: None)),
        (5, Schedule(either, said=random.choice([None, "epoch"]))),
        (3, Schedule(either, per_batch=True, said="batch")),
        (4, Schedule(random.choice([one_cycle, one_cycle, cyclic, chained]), per_batch=True)),
        (1, Schedule(long_warm_up, per_batch=True, said="batch")),
        (0.5, Schedule(long_warm_up, refusal="scheduler_step_freq")),
    ]
    weights, schedules = zip(*weighted, strict=True)
    return random.choices(schedules, weights)[0]
