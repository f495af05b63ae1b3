"""Removes the transposes, reshapes and casts that a channels-last model has between its layers.

A transpose is moved past the calls that do not depend on the order of axes, until it meets the one
that undoes it. The tuned stages then see the calls of the same model as written in PyTorch.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx

aten = torch.ops.aten

PERMUTES = (aten.permute.default, aten.movedim.int, aten.transpose.int)
RESHAPES = (aten.reshape.default, aten.view.default, aten.flatten.using_ints)
CASTS = (aten.to.dtype, aten.to.device, aten.to.dtype_layout)
# Keras uses NumPy's names.
ALIASES = {
    aten.absolute.default: aten.abs.default,
    aten.clip.default: aten.clamp.default,
    aten.concat.default: aten.cat.default,
    aten.concatenate.default: aten.cat.default,
    aten.divide.Tensor: aten.div.Tensor,
    aten.multiply.Tensor: aten.mul.Tensor,
    aten.negative.default: aten.neg.default,
    aten.subtract.Tensor: aten.sub.Tensor,
    aten.true_divide.Tensor: aten.div.Tensor,
}
REDUCTIONS = (aten.mean.dim, aten.sum.dim_IntList, aten.amax.default)
# These lack the tag "pointwise" in some releases of PyTorch.
ELEMENTWISE = {"dropout", "relu6", "hardswish", "hardsigmoid", "hardtanh", "leaky_relu", "elu"}
ELEMENTWISE |= {"selu", "softplus", "mish", "silu", "gelu"}


def simplify(graph: fx.Graph) -> None:
    """The graph is one of torch.export, whose nodes have example values."""
    for node in graph.find_nodes(op="call_function", target=aten._assert_tensor_metadata.default):
        graph.erase_node(node)
    # A write to a computed tensor would reach other views of it than before.
    if any(_writes_to_activation(node) for node in graph.nodes):
        return
    for node in graph.nodes:
        node.target = ALIASES.get(node.target, node.target)
    for rules in (
        (_drop_cast, _merge_permutes, _sink_permute, _merge_reshapes),
        (_permute_as_reshape, _merge_reshapes),
    ):
        for node in list(graph.nodes):
            _rewrite(node, rules)
    for node in reversed(graph.nodes):
        if not node.users and (
            node.target in (*PERMUTES, *RESHAPES, *CASTS) or _is_pointwise(node)
        ):
            graph.erase_node(node)


def _rewrite(node: fx.Node, rules: Sequence[Any]) -> fx.Node:
    """Returns what stands for the node now."""
    for rule in rules if node.op == "call_function" else ():
        with node.graph.inserting_before(node):
            better: fx.Node | None = rule(node)
        # A model's output has to be computed, and cannot be one of its inputs.
        is_output = any(user.op == "output" for user in node.users)
        if better is not None and not (is_output and better.op == "placeholder"):
            node.replace_all_uses_with(better)
            node.graph.erase_node(node)
            return better
    return node


def _value(node: Any) -> Any:
    return node.meta.get("val") if isinstance(node, fx.Node) else node


def _input(node: fx.Node) -> fx.Node:
    return node.all_input_nodes[0]


def _call(like: fx.Node, target: Any, *args: Any, **kwargs: Any) -> fx.Node:
    node = like.graph.call_function(target, args, kwargs)
    values, named = fx.node.map_arg((args, kwargs), _value)
    with _value(like).fake_mode:
        node.meta = like.meta | {"val": target(*values, **named)}
    return node


def _is_mutable(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def _writes_to_activation(node: fx.Node) -> bool:
    writes = _is_mutable(node) and node.target is not aten.detach_.default
    return writes and _input(node).op != "placeholder" and not _is_mutable(_input(node))


def _is_pointwise(node: fx.Node) -> bool:
    if not isinstance(node.target, torch._ops.OpOverload) or _is_mutable(node):
        return False
    name = node.target.overloadpacket.__name__
    is_tagged = torch.Tag.pointwise in node.target.tags or name in ELEMENTWISE
    return is_tagged and isinstance(_value(node), Tensor)


def _sample_shape(node: fx.Node) -> list[int] | None:
    """None unless only the first axis may vary, and a reshape can tell its length."""
    shape = list(_value(node).shape)
    is_fixed = shape and all(isinstance(length, int) and length > 0 for length in shape[1:])
    return shape[1:] if is_fixed else None


def _drop_cast(node: fx.Node) -> fx.Node | None:
    if node.target not in CASTS:
        return None
    source, dtype = _input(node), _value(node).dtype
    if _value(source).dtype == dtype:
        return source
    # Keras takes ids to the dtype of the model's input, and an Embedding takes them back.
    while source.target in CASTS and _value(source).dtype in (torch.float32, torch.int32):
        source = _input(source)
    return source if dtype == _value(source).dtype == torch.int64 else None


def _axes(node: Any) -> list[int] | None:
    """Of a node that permutes its input."""
    if not isinstance(node, fx.Node) or node.target not in PERMUTES:
        return None
    rank = _value(node).dim()
    probe = torch.empty([axis + 2 for axis in range(rank)], device="meta")
    permute: Any = node.target
    return [length - 2 for length in permute(probe, *node.args[1:]).shape]


def _permuted(like: fx.Node, node: fx.Node, axes: Sequence[int]) -> fx.Node:
    if (inner := _axes(node)) is not None:
        return _permuted(like, _input(node), [inner[axis] for axis in axes])
    if list(axes) == sorted(axes):
        return node
    return _call(like, aten.permute.default, node, list(axes))


def _merge_permutes(node: fx.Node) -> fx.Node | None:
    axes = _axes(node)
    return None if axes is None else _permuted(node, _input(node), axes)


def _sink_permute(node: fx.Node) -> fx.Node | None:
    if not (_is_pointwise(node) or node.target in (aten.cat.default, *REDUCTIONS)):
        return None
    tensors = [x for x in node.all_input_nodes if isinstance(_value(x), Tensor)]
    rank = max((_value(x).dim() for x in tensors), default=0)
    axes = next((a for a in map(_axes, tensors) if a and len(a) == rank and a[0] == 0), None)
    if axes is None:
        return None
    back = [axes.index(axis) for axis in range(rank)]

    def unpermuted(x: fx.Node) -> fx.Node:
        if x not in tensors or _value(x).dim() == 0:
            return x
        while _value(x).dim() < rank:
            x = _call(node, aten.unsqueeze.default, x, 0)
        return _permuted(node, x, back)

    target: Any = node.target
    names = [argument.name for argument in target._schema.arguments]
    given: dict[str, Any] = dict(zip(names, node.args, strict=False)) | dict(node.kwargs)
    if target in REDUCTIONS and not given.get("dim"):
        return None
    given = {name: fx.node.map_arg(value, unpermuted) for name, value in given.items()}
    if target is aten.cat.default:
        given["dim"] = axes[given.get("dim", 0)]
    elif target in REDUCTIONS:
        given["dim"] = [axes[dim] for dim in given["dim"]]
        if not given.get("keepdim"):
            kept = [axis for axis in axes if axis not in given["dim"]]
            axes = [sorted(kept).index(axis) for axis in kept]
    positional = [given.pop(name) for name in names[: len(node.args)]]
    return _permuted(node, _call(node, target, *positional, **given), axes)


def _reshaped(like: fx.Node, node: fx.Node, shape: list[int]) -> fx.Node:
    if node.target in RESHAPES:
        return _reshaped(like, _input(node), shape)
    if _sample_shape(node) == shape:
        return node
    # As in a dropout between a Flatten and a Dense.
    if _is_pointwise(node) and len(node.users) == len(node.all_input_nodes) == 1:
        source = _input(node)
        if node.args[0] is source and (source.target in RESHAPES or _is_pointwise(source)):
            inner = _reshaped(like, source, shape)
            moved = _call(node, node.target, inner, *node.args[1:], **node.kwargs)
            return _rewrite(moved, [_sink_permute])
    return _call(like, aten.reshape.default, node, [-1, *shape])


def _merge_reshapes(node: fx.Node) -> fx.Node | None:
    shape = _sample_shape(node) if node.target in RESHAPES else None
    if shape is None:
        return None
    if _sample_shape(_input(node)) == shape:
        return _input(node)
    source = _input(node)
    while _is_pointwise(source) and len(source.users) == len(source.all_input_nodes) == 1:
        source = _input(source)
    return _reshaped(node, _input(node), shape) if source.target in RESHAPES else None


def _permute_as_reshape(node: fx.Node) -> fx.Node | None:
    """Moving an axis of length 1 leaves the values in their order."""
    axes = _axes(node)
    if not axes or axes[0] != 0 or (shape := _sample_shape(node)) is None:
        return None
    long = [axis for axis, length in zip(axes[1:], shape, strict=True) if length != 1]
    return _reshaped(node, _input(node), shape) if long == sorted(long) else None
