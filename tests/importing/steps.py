"""Single steps of training, taken by podring and by PyTorch."""

import copy

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from tests.parity.rounding import error_ratio

# So large that a step's change is not lost in the rounding of the weight.
RATE = 2.0**10


def save_batch(path, x, y):
    np.savez(path, x_train=x.numpy(), y_train=y.numpy())
    return path


def save_state(path, model):
    save_file({key: value.contiguous().clone() for key, value in model.state_dict().items()}, path)
    return path


def without_dropout(model):
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
        elif isinstance(module, (nn.RNNBase, nn.MultiheadAttention)):
            module.dropout = 0.0
    return model


def pytorch_step(model, objective, x, y, dtype):
    """The state_dict after a step of SGD on objective(model, x, y), which leaves `model` alone."""
    model = copy.deepcopy(model).to(dtype)
    optimizer = torch.optim.SGD(model.parameters(), RATE, weight_decay=1e-4)
    x, y = (t.to(dtype, copy=True) if t.is_floating_point() else t for t in (x, y))
    objective(model, x, y).backward()
    optimizer.step()
    return model.state_dict()


def podring_step(train, file, data, *flags):
    output = train(
        *("--model", file, "--data", data, "--no-shuffle", "--max-steps", 1, "--num-executors", 1),
        *("--lr", RATE, "--momentum", 0, "--weight-decay", 1e-4, *flags),
    )
    return load_file(output / "model.safetensors")


def error_ratios(ours, single, double):
    """By tensor, over all steps together: each argument is a list of states."""
    assert ours[0].keys() == double[0].keys()
    ratios = {}
    for key, example in double[0].items():
        sides = [torch.stack([state[key] for state in side]) for side in (ours, single, double)]
        if torch.equal(sides[0], sides[1]):
            ratios[key] = 0
        else:
            ratios[key] = error_ratio(*sides) if example.is_floating_point() else torch.inf
    return ratios
