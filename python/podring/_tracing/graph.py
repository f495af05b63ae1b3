"""Exports a module's computation and tensors as the messages of proto/model.proto."""

from __future__ import annotations

import ctypes
import json
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

import torch
from torch import Tensor, fx, nn
from torch.fx.experimental.symbolic_shapes import is_concrete_int
from torch.overrides import TorchFunctionMode

from .errors import TraceError, quietly
from .recurrent import REAL_NAMES, RecurrentStandIns
from .simplify import simplify

Json = dict[str, Any]

LOSS = "the loss"  # Among the names of outputs.

DTYPES = {
    torch.uint8: ("U8", 0),  # As safetensors spells it, and its number in c10.
    torch.int8: ("I8", 1),
    torch.int16: ("I16", 2),
    torch.int32: ("I32", 3),
    torch.int64: ("I64", 4),
    torch.float16: ("F16", 5),
    torch.float32: ("F32", 6),
    torch.float64: ("F64", 7),
    torch.complex64: ("C64", 9),
    torch.bool: ("BOOL", 11),
    torch.bfloat16: ("BF16", 15),
}
ENUMS: dict[object, int] = {
    torch.strided: 0,
    torch.contiguous_format: 0,
    torch.preserve_format: 1,
    torch.channels_last: 2,
    torch.channels_last_3d: 3,
    **{dtype: number for dtype, (_, number) in DTYPES.items()},
}


def size(number: int) -> Json:
    return {"fixed": str(number)}


def batch_value(number: int, name: str, sample: Tensor) -> Json:
    dims = [{"per_sample": 1}, *map(size, sample.shape)]
    return {"id": number, "name": name, "dtype": DTYPES[sample.dtype][0], "dims": dims}


class Variables:
    """The tensors of a model, each once however many names it has."""

    def __init__(self, model: nn.Module, trained: Callable[[Tensor], bool]) -> None:
        self.entries: list[Json] = []
        self.outsiders = 0  # Parameters that forward uses, but that the model does not own.
        self._trained = trained
        self._by_id: dict[int, Json] = {}
        self._kept: list[Tensor] = []  # So that no id is used again.
        for name, tensor in model.state_dict(keep_vars=True).items():
            if not isinstance(tensor, Tensor):
                raise TraceError(f"the state_dict's {name} is no tensor; remove get_extra_state")
            if id(tensor) in self._by_id:
                self._by_id[id(tensor)]["aliases"].append(name)
            else:
                self._add(name, tensor, kind="TRAINED" if trained(tensor) else "FIXED")

    def name_of(self, tensor: Tensor) -> str:
        if id(tensor) not in self._by_id:
            if self._trained(tensor):
                raise TraceError(
                    "a parameter is outside the model; make it an nn.Parameter and the model's "
                    "attribute"
                )
            self.outsiders += isinstance(tensor, nn.Parameter) and tensor.requires_grad
            self._add(f"constant {len(self.entries)}", tensor, kind="FIXED", unsaved=True)
        return str(self._by_id[id(tensor)]["name"])

    def write_data(self, file: BinaryIO) -> None:
        for tensor in self._kept:
            plain = tensor.detach().cpu().contiguous()
            length = plain.numel() * plain.element_size()
            file.write((ctypes.c_char * length).from_address(plain.data_ptr()) if length else b"")

    def _add(self, name: str, tensor: Tensor, **facts: object) -> None:
        if tensor.dtype not in DTYPES or tensor.layout != torch.strided:
            raise TraceError(f"{name} is sparse or of type {tensor.dtype}; use dense float32")
        self._kept.append(tensor)
        self._by_id[id(tensor)] = {
            "name": name,
            "aliases": [],
            "dtype": DTYPES[tensor.dtype][0],
            "dims": list(tensor.shape),
            **facts,
        }
        self.entries.append(self._by_id[id(tensor)])


class Function:
    """Lists the calls of an exported graph."""

    def __init__(self, inputs: int) -> None:
        self.calls: list[Json] = []
        self._values = inputs

    def add_graph(self, module: fx.GraphModule, inputs: Sequence[Any], no_grad: bool) -> list[Any]:
        """Takes the graph's inputs as arguments, and returns its outputs so."""
        known: dict[fx.Node, Any] = {}
        remaining = iter(inputs)
        for node in module.graph.nodes:
            if node.op == "placeholder":
                known[node] = next(remaining)
            elif node.op == "get_attr":
                known[node] = getattr(module, node.target)
            elif node.op == "output":
                return [self._argument(output, known) for output in node.args[0]]
            elif node.target is operator.getitem:
                known[node] = known[node.args[0]][node.args[1]]
            elif node.target.__name__ == "wrap_with_set_grad_enabled":
                enabled, body, *operands = node.args
                operands = [self._argument(operand, known) for operand in operands]
                known[node] = self.add_graph(known[body], operands, not enabled)
            else:
                known[node] = self._add_call(node, known, no_grad)
        raise TraceError("the exported graph has no output")

    def _add_call(self, node: Any, known: dict[fx.Node, Any], no_grad: bool) -> Any:
        if isinstance(node.target, torch._ops.HigherOrderOperator):
            raise TraceError(f"it uses {node.target.__name__}, which podring cannot run; remove it")
        is_aten = isinstance(node.target, torch._ops.OpOverload)
        op = node.target.name() if is_aten else f"python::{node.target.__name__}"
        results: list[Json] = []

        def number(example: object) -> Any:
            if isinstance(example, (list, tuple)):
                return [number(item) for item in example]
            results.append({"id": self._values})
            self._values += 1
            return {"value": self._values - 1}

        example = node.meta.get("val")
        outputs = None if example is None else number(example)
        # The outermost module is the wrapper, and the next its attribute `model`.
        paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
        call = {
            "op": REAL_NAMES.get(op, op),
            "arguments": [self._argument(value, known) for value in node.args]
            + [{"name": key, **self._argument(value, known)} for key, value in node.kwargs.items()],
            "results": results,
            "no_grad": no_grad,
            "module": paths[-1].partition(".")[2] if paths else "",
        }
        self.calls.append(call)
        return outputs

    def _argument(self, value: object, known: dict[fx.Node, Any]) -> Json:
        if isinstance(value, fx.Node):
            return dict(known[value])
        if isinstance(value, (list, tuple)):
            return {"list": {"items": [self._argument(item, known) for item in value]}}
        if isinstance(value, bool):
            return {"flag": value}
        if isinstance(value, int):
            return {"integer": size(value)}
        if isinstance(value, float):
            return {"real": value if math.isfinite(value) else json.dumps(value)}
        if isinstance(value, (str, torch.device)):
            return {"text": str(value)}
        if value is None:
            return {}
        if value in ENUMS:
            return {"integer": size(ENUMS[value])}
        raise TraceError(f"it passes {value!r} to an operation; use a tensor or a real number")


class DetachedForOut(TorchFunctionMode):
    """Older PyTorch records no_grad in an export without obeying it, and then rejects `out=`."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if kwargs.get("out") is not None and torch.is_grad_enabled():
            args = [a.detach() if isinstance(a, Tensor) and a.requires_grad else a for a in args]
        return func(*args, **kwargs)


def export(
    objective: nn.Module, inputs: tuple[Tensor, ...], variables: Variables, *, simplified: bool
) -> tuple[Json, bool]:
    """The function, and whether its code has fixed the batch size, as len(x) does."""
    shapes = (tuple({0: torch.export.Dim.AUTO} for _ in inputs),)
    with quietly(), DetachedForOut(), RecurrentStandIns():
        program = torch.export.export(objective, inputs, dynamic_shapes=shapes, strict=False)
    if simplified:
        simplify(program.graph)
    tensors = {
        **program.constants,
        **dict(objective.named_parameters(remove_duplicate=False)),
        **dict(objective.named_buffers(remove_duplicate=False)),
    }
    given = ({"value": number} for number in range(len(inputs)))
    arguments = [
        next(given)
        if spec.target is None
        else {"variable": variables.name_of(tensors[spec.target])}
        for spec in program.graph_signature.input_specs
    ]
    function = Function(len(inputs))
    outputs = function.add_graph(program.graph_module, arguments, no_grad=False)
    if any("value" not in output for output in outputs):
        raise TraceError("forward returns a parameter or a constant; compute it from the input")
    ids = program.call_spec.out_spec.unflatten([output["value"] for output in outputs])
    traced: Json = {"loss": ids.pop(LOSS)} if LOSS in ids else {}
    traced |= {"calls": function.calls, "outputs": [{"id": i, "name": n} for n, i in ids.items()]}
    batches = program.graph.find_nodes(op="placeholder")[-len(inputs) :]
    return traced, any(is_concrete_int(batch.meta["val"].shape[0]) for batch in batches)
