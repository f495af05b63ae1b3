"""Turns a PyTorch model, with its loss, optimizer and scheduler, into a file that podring trains.

The file is a Trace of proto/model.proto, as JSON. The podring program carries a copy of this
module and runs it on a user's model.py, so it may import only torch and the standard library.
"""

from __future__ import annotations

import base64
import contextlib
import copy
import ctypes
import importlib.util
import inspect
import itertools
import json
import logging
import math
import operator
import os
import random
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, fx, nn
from torch.fx.experimental.symbolic_shapes import is_concrete_int
from torch.overrides import TorchFunctionMode

Json = dict[str, Any]
T = TypeVar("T")

FORMAT_VERSION = 1
EXAMPLE_BATCH = 7  # Odd, so that a model with a batch size written into it fails at once.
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


class TraceError(Exception):
    """Why a model cannot be trained, in one line."""


def describe(error: BaseException) -> str:
    """The first line of an error, after the last line of the user's own code that led to it."""
    text = str(error).strip().partition("\n")[0]
    kind = type(error).__name__
    if kind == "GuardOnDataDependentSymNode":
        text = "what it does depends on a tensor's values; use torch.where in place of the `if`"
    elif not isinstance(error, TraceError):
        text = f"{kind}: {text}"
    libraries = (str(Path(torch.__file__).parent), str(Path(contextlib.__file__).parent), "<")
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.filename != __file__ and not frame.filename.startswith(libraries):
            return f"{Path(frame.filename).name}, line {frame.lineno}: {text}"
    return text


def size(number: int) -> Json:
    return {"fixed": str(number)}


def batch_value(sample: Tensor) -> Json:
    dims = [{"per_sample": 1}, *map(size, sample.shape)]
    return {"dtype": DTYPES[sample.dtype][0], "dims": dims}


class Variables:
    """The tensors of a model, each once however many names it has."""

    def __init__(self, model: nn.Module, trained: Callable[[Tensor], bool]) -> None:
        self.entries: list[Json] = []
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
            if isinstance(tensor, nn.Parameter) and tensor.requires_grad:
                raise TraceError("a parameter is outside the model; make it the model's attribute")
            self._add(f"constant {len(self.entries)}", tensor, kind="FIXED", unsaved=True)
        return str(self._by_id[id(tensor)]["name"])

    def _add(self, name: str, tensor: Tensor, **facts: object) -> None:
        if tensor.dtype not in DTYPES or tensor.layout != torch.strided:
            raise TraceError(f"{name} is sparse or of type {tensor.dtype}; use dense float32")
        plain = tensor.detach().cpu().contiguous()
        data = ctypes.string_at(plain.data_ptr(), plain.numel() * plain.element_size())
        self._kept.append(tensor)
        self._by_id[id(tensor)] = {
            "name": name,
            "aliases": [],
            "dtype": DTYPES[tensor.dtype][0],
            "dims": list(tensor.shape),
            "data": base64.b64encode(data).decode(),
            **facts,
        }
        self.entries.append(self._by_id[id(tensor)])


class Function:
    """Lists the calls of an exported graph."""

    def __init__(self) -> None:
        self.calls: list[Json] = []
        self._values = 1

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
            "op": node.target.name() if is_aten else f"python::{node.target.__name__}",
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


class Objective(nn.Module):
    """A model and any loss of its own, as one function that returns tensors by their roles."""

    def __init__(self, model: nn.Module, loss: Callable[..., Any] | None) -> None:
        super().__init__()
        self.model = model
        self.loss = loss
        parameters = inspect.signature(model.forward).parameters.values()
        required = [
            p.name for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL
        ]
        if len(required) > 2:
            raise TraceError(f"forward takes {', '.join(required)}; give it one input")
        self.takes_target = len(required) == 2

    def forward(self, x: Tensor, y: Tensor | None = None) -> dict[str, Tensor]:
        target = x if y is None else y
        output = self.model(x, target) if self.takes_target else self.model(x)
        parts = output if isinstance(output, (tuple, list)) else [output]
        tensors = [part for part in parts if isinstance(part, Tensor)]
        batches = [tensor for tensor in tensors if tensor.dim() > 0]
        scalars = [tensor for tensor in tensors if tensor.dim() == 0]
        if self.loss is not None:
            scalars = [self.loss(output, target)]
            if not isinstance(scalars[0], Tensor) or scalars[0].dim() != 0:
                raise TraceError("the loss must return one number; end it with .mean()")
        elif len(scalars) != 1 and (self.takes_target or len(parts) != 1 or not batches):
            raise TraceError(
                "forward must take one input and return one tensor, or else take a target without "
                "a default and return a loss; for several outputs, give a loss that takes them"
            )
        return dict(zip(["prediction"], batches, strict=False)) | dict(
            zip(["loss"], scalars, strict=False)
        )


@contextlib.contextmanager
def in_mode(model: nn.Module, *, training: bool) -> Iterator[None]:
    """Afterwards the modes, the buffers and the random state are as they were."""
    modes = {module: module.training for module in model.modules()}
    buffers = [(buffer, buffer.clone()) for buffer in model.buffers()]
    model.train(training)
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            yield
    finally:
        for module, mode in modes.items():
            module.training = mode
        for buffer, values in buffers:
            buffer.data.copy_(values)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """torch.export logs and prints its failures at length before it raises them."""
    logging.disable(logging.CRITICAL)
    try:
        with (
            Path(os.devnull).open("w") as nowhere,
            contextlib.redirect_stderr(nowhere),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logging.NOTSET)


def batch_of(sample: Tensor) -> Tensor:
    return sample.expand(EXAMPLE_BATCH, *sample.shape).clone()


def export(
    objective: Objective, inputs: tuple[Tensor, ...], variables: Variables
) -> tuple[Json, bool]:
    """The function, and whether its code has fixed the batch size, as len(x) does."""
    shapes = tuple({0: torch.export.Dim.AUTO} for _ in inputs)
    with quietly():
        program = torch.export.export(objective, inputs, dynamic_shapes=shapes, strict=False)
    tensors = {
        **program.constants,
        **dict(objective.named_parameters(remove_duplicate=False)),
        **dict(objective.named_buffers(remove_duplicate=False)),
    }
    given = iter([{"value": 0}, {"target": True}])
    arguments = [
        next(given)
        if spec.target is None
        else {"variable": variables.name_of(tensors[spec.target])}
        for spec in program.graph_signature.input_specs
    ]
    function = Function()
    outputs = function.add_graph(program.graph_module, arguments, no_grad=False)
    if any("value" not in output for output in outputs):
        raise TraceError("forward returns a parameter or a constant; compute it from the input")
    ids = [output["value"] for output in outputs]
    batch = program.graph.find_nodes(op="placeholder")[arguments.index({"value": 0})].meta["val"]
    roles = program.call_spec.out_spec.unflatten(ids)
    return {"calls": function.calls, **roles}, is_concrete_int(batch.shape[0])


def built_in_loss(loss: Any) -> Json | None:
    """The settings of podring's own kernel for a loss, if it has one."""
    kinds = {
        nn.CrossEntropyLoss: "CROSS_ENTROPY",
        nn.NLLLoss: "NLL",
        nn.MSELoss: "MSE",
        nn.BCELoss: "BCE",
        nn.BCEWithLogitsLoss: "BCE_WITH_LOGITS",
    }
    functions: dict[object, str] = {
        nn.functional.cross_entropy: "CROSS_ENTROPY",
        nn.functional.nll_loss: "NLL",
        nn.functional.mse_loss: "MSE",
    }
    if inspect.isfunction(loss) and loss in functions:
        return {"kind": functions[loss]}
    kind = kinds.get(type(loss))
    if kind is None or loss.reduction != "mean" or getattr(loss, "ignore_index", -1) >= 0:
        return None
    weights = getattr(loss, "weight", None)
    if kind in ("CROSS_ENTROPY", "NLL"):
        return {
            "kind": kind,
            "label_smoothing": getattr(loss, "label_smoothing", 0),
            "class_weights": [] if weights is None else weights.tolist(),
        }
    return {"kind": kind} if weights is None and getattr(loss, "pos_weight", None) is None else None


def hyperparameters(kind: str, group: Json) -> Json:
    for name in ("maximize", "amsgrad", "centered", "dampening"):
        if group.get(name):
            raise TraceError(f"podring cannot honour the optimizer's {name}={group[name]}")
    settings = {"learning_rate": float(group["lr"]), "weight_decay": group["weight_decay"]}
    if kind == "SGD":
        return settings | {"momentum": group["momentum"], "nesterov": group["nesterov"]}
    settings["epsilon"] = group["eps"]
    if kind == "RMSPROP":
        return settings | {"momentum": group["momentum"], "beta2": group["alpha"]}
    return settings | {"beta1": float(group["betas"][0]), "beta2": float(group["betas"][1])}


def optimizer_spec(optimizer: Any, scheduled: bool) -> Json:
    """With a group for each of the optimizer's, which has only the settings that are its own."""
    optim = torch.optim
    kinds = {optim.SGD: "SGD", optim.Adam: "ADAM", optim.AdamW: "ADAMW", optim.RMSprop: "RMSPROP"}
    kind = kinds.get(type(optimizer))
    if kind is None:
        raise TraceError(
            f"podring has SGD, Adam, AdamW and RMSprop, not {type(optimizer).__name__}"
        )
    if kind == "ADAM" and optimizer.defaults.get("decoupled_weight_decay"):
        kind = "ADAMW"
    defaults = hyperparameters(kind, optimizer.defaults)
    groups = []
    for group in optimizer.param_groups:
        own = hyperparameters(kind, group | {"lr": base_rate(group)} if scheduled else group)
        groups.append({"settings": {key: own[key] for key in own if own[key] != defaults[key]}})
    return {"kind": kind, **defaults, "groups": groups}


def base_rate(group: Json) -> float:
    return float(group["initial_lr" if "initial_lr" in group else "lr"])


def schedule_tables(scheduler: Any, epochs: int, first_epoch: int) -> list[Json]:
    """Each group's rate and momentum in each epoch, found by running a copy of the scheduler."""
    if isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
        raise TraceError("podring cannot honour ReduceLROnPlateau")
    shared = {id(p): p for group in scheduler.optimizer.param_groups for p in group["params"]}
    scheduler = copy.deepcopy(scheduler, shared)
    groups = scheduler.optimizer.param_groups
    tables: list[Json] = [{"rate_factors": [], "momenta": []} for _ in groups]
    with quietly():
        for epoch in range(first_epoch + epochs):
            if epoch > 0:
                scheduler.step()
            for table, group in zip(tables, groups, strict=True):
                table["rate_factors"].append(float(group["lr"]) / (base_rate(group) or 1))
                table["momenta"].append(group.get("betas", [group.get("momentum", 0)])[0])
    for table in tables:
        cycles = len(set(table["momenta"])) > 1
        table["rate_factors"] = table["rate_factors"][first_epoch:]
        table["momenta"] = table["momenta"][first_epoch:] if cycles else []
    return tables


def optimizer_recipe(
    optimizer: Any, scheduler: Any, variables: Variables, epochs: int, first_epoch: int
) -> Json:
    """What cannot be honoured is only noted, because a flag may yet replace it."""
    recipe: Json = {}
    try:
        spec = optimizer_spec(optimizer, scheduled=scheduler is not None)
    except TraceError as fault:
        recipe["optimizer_fault"] = str(fault)
        spec = {"groups": [{} for _ in optimizer.param_groups]}
    for ours, theirs in zip(spec["groups"], optimizer.param_groups, strict=True):
        ours["parameters"] = [variables.name_of(parameter) for parameter in theirs["params"]]
    if scheduler is not None:
        try:
            tables = schedule_tables(scheduler, epochs, first_epoch)
            spec["groups"] = [a | b for a, b in zip(spec["groups"], tables, strict=True)]
        except Exception as fault:
            recipe["schedule_fault"] = describe(fault)
    return recipe | {"optimizer": spec}


def refuse_gradient_hooks(model: nn.Module) -> None:
    hooked = [name for name, p in model.named_parameters() if p._backward_hooks]
    hooked += [name or "the model" for name, m in model.named_modules() if m._backward_hooks]
    if hooked:
        raise TraceError(f"{hooked[0]} has a backward hook, which podring cannot run; remove it")


def refuse_own_backward(outputs: dict[str, Tensor]) -> None:
    """An exported graph keeps only the forward of a torch.autograd.Function."""
    pending = [tensor.grad_fn for tensor in outputs.values()]
    seen = set()
    while pending:
        if (node := pending.pop()) is None or node in seen:
            continue
        if isinstance(node, torch.autograd.function.BackwardCFunction):
            name = type(node).__name__.removesuffix("Backward")
            raise TraceError(f"{name} has a backward of its own; write it in torch operations")
        seen.add(node)
        pending += [following for following, _ in node.next_functions]


def write_trace(
    path: str | os.PathLike[str],
    model: nn.Module,
    *,
    sample: Tensor,
    target: Tensor | None = None,
    loss: Any = None,
    optimizer: Any = None,
    scheduler: Any = None,
    epochs: int = 1,
    first_epoch: int = 0,
) -> None:
    """`sample` and `target` are one example's. A `target` that is `sample` means the input itself.

    The scheduler steps once after each epoch. The model is left as it was.
    """
    if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise TraceError(f"the model must be a plain torch.nn.Module, not {type(model).__name__}")
    refuse_gradient_hooks(model)
    if target is None:
        target = torch.tensor(0)
    is_class = target.numel() == 1 and not target.is_floating_point()
    aim = "INPUT" if target is sample else "CLASS" if is_class else "NUMBERS"
    loss_spec = built_in_loss(loss)
    if loss_spec and (loss_spec["kind"] in ("CROSS_ENTROPY", "NLL")) != (aim == "CLASS"):
        loss_spec, aim = (loss_spec, "NUMBERS") if aim == "CLASS" else (None, aim)
    objective = Objective(model, None if loss_spec else loss)
    needs_target = aim != "INPUT" and (objective.takes_target or objective.loss is not None)
    inputs = tuple(map(batch_of, [sample, target] if needs_target else [sample]))

    trace: Json = {"format_version": FORMAT_VERSION, "input": batch_value(sample), "recipe": {}}
    try:
        with in_mode(model, training=True):
            refuse_own_backward(objective(*inputs))  # It also gives lazy modules their sizes.
        groups = optimizer.param_groups if optimizer else [{"params": model.parameters()}]
        optimized = {id(p) for group in groups for p in group["params"] if p.requires_grad}
        variables = Variables(model, lambda tensor: id(tensor) in optimized)
        for name in ("training", "evaluation"):
            with in_mode(model, training=name == "training"):
                trace[name], is_fixed = export(objective, inputs, variables)
            if is_fixed:
                trace["fixed_batch"] = EXAMPLE_BATCH
    except Exception as error:
        raise TraceError(f"the model cannot be traced: {describe(error)}") from error

    if optimizer is not None:
        trace["recipe"] = optimizer_recipe(optimizer, scheduler, variables, epochs, first_epoch)
    if "loss" in trace["training"]:
        loss_spec = {"kind": "MODEL"}
    if loss_spec:
        trace["recipe"]["loss"] = {**loss_spec, "target": aim}
    if needs_target:
        trace["target"] = batch_value(target)
    trace["variables"] = variables.entries
    Path(path).write_text(json.dumps(trace))


class CallCounter(TorchFunctionMode):
    """Tells how far a model has got."""

    calls = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.calls += 1
        return func(*args, **(kwargs or {}))


def first_that_runs(candidates: Sequence[T], run: Callable[[T], object]) -> T:
    """If none does, raises the error of the one that got furthest, which was likely meant."""
    failures = []
    for candidate in candidates:
        counter = CallCounter()
        try:
            with counter, warnings.catch_warnings():
                # A loss that broadcasts its target runs, but compares the wrong numbers.
                warnings.filterwarnings("error", "Using a target size")
                run(candidate)
            return candidate
        except Exception as error:
            failures.append((counter.calls, error))
    raise max(failures, key=operator.itemgetter(0))[1]


def try_out(model: nn.Module, function: nn.Module, *examples: Tensor) -> Any:
    with in_mode(model, training=True):
        return function(*map(batch_of, examples))


def fitting_sample(model: nn.Module, shape: Sequence[int]) -> Tensor:
    """A sample in the first usual form that the model takes: image, rows, flat or tokens."""
    takes_target = Objective(model, None).takes_target
    flat = (math.prod(shape),)
    forms = (
        [flat] if flat[0] == shape[0] else [tuple(shape), tuple(n for n in shape if n != 1), flat]
    )
    examples: list[tuple[Tensor, ...]] = []
    for dtype, dims in itertools.product((torch.float32, torch.int64), forms):
        sample = torch.zeros(dims, dtype=dtype)
        targets = (torch.tensor(0), sample, torch.zeros(1))
        examples += [(sample, target) for target in targets] if takes_target else [(sample,)]

    def run(example: tuple[Tensor, ...]) -> None:
        output = try_out(model, model, *example)
        if isinstance(output, Tensor) and output.dim() > 0 and len(output) != EXAMPLE_BATCH:
            raise TraceError(f"it turns a batch of {EXAMPLE_BATCH} into {list(output.shape)}")

    try:
        return first_that_runs(examples, run)[0]
    except Exception as error:
        raise TraceError(
            f"the model does not run on samples of shape {'x'.join(map(str, shape))} "
            f"({describe(error)}); change the model, or else pass --shape or --label-column"
        ) from error


def target_for(aim: str, model: nn.Module, loss: Any, sample: Tensor) -> Tensor | None:
    """A target of the kind that --target names, or else of the kind that the loss takes.

    None stands for a class.
    """
    objective = Objective(model, loss)
    if aim == "INPUT":
        return sample
    if aim == "CLASS" or (not aim and loss is None and not objective.takes_target):
        return None
    label, numbers = torch.tensor(0), torch.zeros(1)
    if not objective.takes_target:
        output = try_out(model, model, sample)
        numbers = torch.zeros((output if isinstance(output, Tensor) else output[0]).shape[1:])
    pixel_classes = torch.zeros(numbers.shape[1:], dtype=torch.int64)
    reconstructs = objective.takes_target or numbers.numel() == sample.numel()

    kind = (built_in_loss(loss) or {}).get("kind")
    if kind in ("CROSS_ENTROPY", "NLL"):
        return pixel_classes if pixel_classes.numel() > 1 else numbers if aim else None
    candidates = [numbers, pixel_classes] if numbers.dim() > 1 else [numbers]
    if not aim:
        candidates = [*([] if kind else [label]), *([sample] if reconstructs else []), *candidates]
    if kind:
        return candidates[0]
    try:
        target = first_that_runs(candidates, lambda y: try_out(model, objective, sample, y))
    except Exception as error:
        raise TraceError(f"the model cannot be traced: {describe(error)}") from error
    return None if target is label else target


def trace_file(request: Json) -> None:
    """Traces what the creator functions of a model.py return."""
    file = Path(request["model"])
    sys.path[:1] = [str(file.resolve().parent), *request["py_files"]]
    random.seed(request["seed"])
    torch.manual_seed(request["seed"])
    spec: Any = importlib.util.spec_from_file_location(file.stem, file)
    module = sys.modules[file.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(request["seed"] % 2**32)
    if not hasattr(module, "model_creator"):
        raise TraceError("it has no model_creator(config); add one that returns the nn.Module")

    config = {key: config_value(text) for key, text in request["config"].items()}

    def create(name: str, *arguments: object) -> Any:
        creator = getattr(module, f"{name}_creator", None)
        return None if creator is None else creator(*arguments, config)

    model = create("model")
    if not isinstance(model, nn.Module):
        raise TraceError(f"model_creator returns {type(model).__name__}, not a torch.nn.Module")
    model = getattr(model, "_orig_mod", model)  # What torch.compile has wrapped.
    sample = fitting_sample(model, request["shape"])
    loss = create("loss") if request["with_loss"] else None
    optimizer = create("optimizer", model)
    if optimizer is None and hasattr(module, "scheduler_creator"):
        raise TraceError("scheduler_creator needs an optimizer_creator(model, config); add one")
    if optimizer is not None and not isinstance(optimizer, torch.optim.Optimizer):
        raise TraceError(f"optimizer_creator returns {type(optimizer).__name__}, not an optimizer")
    write_trace(
        request["output"],
        model,
        sample=sample,
        target=target_for(request["target"], model, loss, sample),
        loss=loss,
        optimizer=optimizer,
        scheduler=create("scheduler", optimizer),
        epochs=request["epochs"],
    )


def config_value(text: str) -> object:
    try:
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except ValueError:
        return text


def main(request_file: str) -> None:
    request = json.loads(Path(request_file).read_text())
    try:
        trace_file(request)
    except (Exception, SystemExit) as error:
        hints = {
            ModuleNotFoundError: "; pass it with --py-files, or set PODRING_PYTHON",
            KeyError: "; pass it as --config KEY=VALUE",
        }
        Path(request["fault"]).write_text(describe(error) + hints.get(type(error), ""))
        sys.exit(2)


if __name__ == "__main__":
    main(sys.argv[1])
