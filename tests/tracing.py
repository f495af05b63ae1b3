"""Traces a model of one input, given a sample of it and of its target."""

import torch

from podring import _tracing
from podring._tracing.labels import CLASS


def signature_of(model, sample, target=None):
    first, *others = _tracing.Parameters(model).required
    targets = (CLASS if target is None else target,)
    return _tracing.Signature({"input": sample}, {first: "input"}, {}, tuple(others), targets)


def write_trace(path, model, *, sample, target=None, **recipe):
    is_plain = isinstance(model, torch.nn.Module) and not isinstance(model, torch.jit.ScriptModule)
    signature = signature_of(model if is_plain else torch.nn.Identity(), sample, target)
    _tracing.write_trace(path, model, signature, **recipe)
