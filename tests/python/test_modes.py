"""Evaluation is derived from training only where nothing but dropout differs."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from podring import Estimator
from podring._tracing import trace


class Net(nn.Module):
    def __init__(self, tail):
        super().__init__()
        self.first, self.second, self.tail = nn.Linear(4, 4), nn.Linear(4, 4), tail

    def forward(self, x):
        return self.tail(self, self.first(x))


def dropped(net, x, inplace=False):
    return functional.dropout(x, 0.5, net.training, inplace)


def either_output(net, x):
    outputs = x.tanh(), x.sigmoid()
    return outputs[net.training]


def either_operand(net, x):
    operands = dropped(net, x), x
    return net.second(operands[net.training])


TAILS = {
    "no dropout": (lambda net, x: net.second(x)[:, 1:], 1),
    "dropout": (lambda net, x: net.second(dropped(net, x)) + x, 1),
    "dropout in place": (lambda net, x: net.second(dropped(net, x, inplace=True)), 1),
    "another number": (lambda net, x: x * (2 if net.training else 3), 2),
    "another slice": (lambda net, x: x[:, :2] if net.training else x[:, 2:], 2),
    "another layer": (lambda net, x: (net.first if net.training else net.second)(x), 2),
    "another output": (either_output, 2),
    "another operand": (either_operand, 2),
    "one more call": (lambda net, x: x if net.training else x.softmax(1), 2),
    "dropout that is never active": (lambda net, x: functional.dropout(x, 0.5, False), 2),
}


@pytest.mark.parametrize("name", TAILS)
def test_predictions_are_pytorchs(name, monkeypatch):
    tail, exports = TAILS[name]
    seen, export = [], trace.export
    monkeypatch.setattr(trace, "export", lambda *a, **k: seen.append(1) or export(*a, **k))
    torch.manual_seed(0)
    model, x = Net(tail), torch.randn(9, 4)
    predictions = Estimator.from_torch(model=model).predict(x)
    np.testing.assert_allclose(predictions, model.eval()(x).detach(), atol=1e-6)
    assert len(seen) == exports
