"""A Keras model as a torch.nn.Module that the tracer can export."""

from __future__ import annotations

import contextlib
import functools
import inspect
import keyword
import math
import os
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental.symbolic_shapes import is_concrete_int

from .errors import TraceError, describe
from .keras_layers import RANDOM_FUNCTIONS, Pass, stand_in_for
from .keras_library import built_in_name, config_of, on_torch, replaced, torch_keras
from .keras_recurrent import RECURRENT, inner_loop
from .keras_refusals import refuse_unsupported, spoken
from .keras_weights import layers_of, weights_of

Shape = tuple[int | None, ...]


class KerasOutputs(dict[str, Tensor]):
    """A model's outputs by name. The attributes are for its loss alone."""

    logits: list[Tensor | None]  # Of each output that is a softmax or a sigmoid.
    masks: list[Tensor | None]
    penalties: list[Tensor]  # From regularizers and add_loss.


class LayerError(TraceError):
    """It names the innermost layer that failed."""


def arranged(batch: Tensor, shape: Shape) -> Tensor:
    """A batch as podring reads it, with samples of the shape that Keras expects."""
    given = tuple(batch.shape[1:])

    def fits(dims: Sequence[int]) -> bool:
        pairs = zip(shape, dims, strict=False)
        return len(dims) == len(shape) and all(wanted in (None, own) for wanted, own in pairs)

    if fits(given):
        return batch
    if len(given) == 3 and fits((*given[1:], given[0])):
        return batch.movedim(1, -1)
    known = [length for length in shape if length is not None]
    same_axes = [n for n in given if n != 1] == [n for n in known if n != 1]
    if len(known) == len(shape) and (same_axes or given == (math.prod(known),)):
        return batch.reshape(-1, *known)
    raise TraceError(f"Keras expects samples of shape {shape}, not {given}")


def _graph_of(model: Any) -> Any:
    """The Functional that a model is or has. None for a subclass of Model."""
    graph = getattr(model, "_functional", None) or model
    return graph if hasattr(graph, "_inputs_struct") else None


def _last_layer(output: Any) -> Any:
    layer, _, position = output._keras_history
    graph = _graph_of(layer)
    return layer if graph is None else _last_layer(graph.outputs[position])


def _link_of(layer: Any) -> str:
    """ "softmax" or "sigmoid", if the layer ends in one."""
    if stand_in_for(layer) is None:
        return ""
    if built_in_name(layer) == "Softmax":
        return "softmax" if layer.axis == -1 else ""
    name = built_in_name(getattr(layer, "activation", None))
    return name if name in ("softmax", "sigmoid") else ""


def _penalty(regularizer: Any, values: Tensor, *, per_sample: bool) -> Tensor | None:
    """Of the regularizers that treat all values alike. None for any other."""
    if built_in_name(regularizer) not in ("L1", "L2", "L1L2"):
        return None
    total = torch.zeros(())
    for name, term in (("l1", torch.abs), ("l2", torch.square)):
        if factor := float(getattr(regularizer, name, 0)):
            terms = term(values)
            if per_sample:
                total = total + terms.mean() * (factor * math.prod(values.shape[1:]))
            else:
                total = total + terms.sum() * factor
    return total


class Network:
    """Runs a Keras model of the PyTorch backend on weights that it is given."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.layers = layers_of(model)
        self.weights = weights_of(model)
        self.graph = _graph_of(model)
        outputs = self.graph.outputs if self.graph else []
        self.last_layers = list(map(_last_layer, outputs))
        self.links = list(map(_link_of, self.last_layers))
        self.output_shapes: list[Shape] = [tuple(output.shape[1:]) for output in outputs]

    def input_names(self) -> list[str]:
        if self.graph is None:
            return ["inputs"]
        given = self.graph._inputs_struct
        keys = {id(v): k for k, v in given.items()} if isinstance(given, dict) else {}
        names = [re.sub(r"\W", "_", keys.get(id(x), x.name)) for x in self.graph.inputs]
        return [f"_{n}" if keyword.iskeyword(n) or not n.isidentifier() else n for n in names]

    def adds_to_loss(self) -> bool:
        """Whether it may have penalties, or masks that leave some values out of the loss."""
        return any(weight.variable.regularizer is not None for weight in self.weights) or any(
            built_in_name(layer) in ("", "Masking")
            or layer.activity_regularizer is not None
            or getattr(layer, "mask_zero", False)
            for layer in self.layers
        )

    def run(self, tensors: Sequence[Tensor], inputs: Sequence[Any], training: bool) -> KerasOutputs:
        """`tensors` has the value of each weight, in PyTorch's layout."""
        keys = [id(weight.variable) for weight in self.weights]
        layouts = {id(weight.variable): weight.layout for weight in self.weights}
        run = Pass(dict(zip(keys, tensors, strict=True)), layouts)
        with torch_keras() as keras, contextlib.ExitStack() as stack:
            scope = keras.StatelessScope(collect_losses=True, initialize_variables=False)
            scope.get_current_value = functools.partial(_value_of, run, scope)
            stack.enter_context(scope)
            stack.enter_context(replaced(vars(keras.src.backend.random), RANDOM_FUNCTIONS))
            for layer in self.layers:
                stack.enter_context(replaced(vars(layer), _overrides(keras, run, scope, layer)))
            mode = {"training": training} if self.model._call_has_training_arg else {}
            result = self.model(self._packed(keras, inputs), **mode)
            outputs = self._named(keras, result)
            outputs.masks = [keras.src.backend.get_keras_mask(x) for x in outputs.values()]
            outputs.penalties = [*(loss.sum() for loss in scope.losses), *self._penalties(run)]
        found = [run.logits.get(id(layer), []) for layer in self.last_layers]
        outputs.logits = [each[0] if len(each) == 1 else None for each in found]
        outputs.logits += [None] * (len(outputs) - len(found))
        for key, value in scope.state_mapping.items():
            run.stored[key].copy_(layouts[key].to_torch(value.detach()))
        return outputs

    def _packed(self, keras: Any, inputs: Sequence[Any]) -> Any:
        if self.graph is None:
            return inputs[0]
        pairs = zip(inputs, self.graph.inputs, strict=True)
        batches = [arranged(batch, tuple(wanted.shape[1:])) for batch, wanted in pairs]
        return keras.tree.pack_sequence_as(self.graph._inputs_struct, batches)

    @staticmethod
    def _named(keras: Any, result: Any) -> KerasOutputs:
        flat = keras.tree.flatten(result)
        if isinstance(result, dict) and len(result) == len(flat):
            keys = {id(tensor): key for key, tensor in result.items()}
            return KerasOutputs({keys[id(tensor)]: tensor for tensor in flat})
        name = "output" if len(flat) == 1 else "output_{}"
        return KerasOutputs({name.format(position): x for position, x in enumerate(flat)})

    def _penalties(self, run: Pass) -> list[Tensor]:
        penalties = []
        for variable in (weight.variable for weight in self.weights):
            if variable.trainable and (regularizer := variable.regularizer) is not None:
                penalty = _penalty(regularizer, run.weight(variable), per_sample=False)
                penalties.append(regularizer(variable.value) if penalty is None else penalty)
        return penalties


def _value_of(run: Pass, scope: Any, variable: Any) -> Any:
    key = id(variable)
    if key in scope.state_mapping or key not in run.stored:
        return scope.state_mapping.get(key)
    return run.layouts[key].to_keras(run.stored[key])


def _overrides(keras: Any, run: Pass, scope: Any, layer: Any) -> dict[str, Any]:
    """The layer's attributes during a run. Its `call` also applies its activity regularizer."""
    own, stand_in, regularizer = layer.call, stand_in_for(layer), layer.activity_regularizer

    def call(*args: Any, **kwargs: Any) -> Any:
        batches = [x.shape[0] for x in args if isinstance(x, Tensor) and x.dim() > 0]
        free = [size for size in batches if not is_concrete_int(size)]
        try:
            result = stand_in(run, layer, *args, **kwargs) if stand_in else None
            result = own(*args, **kwargs) if result is None else result
            if scope.state_mapping.keys() - run.stored.keys():
                raise TraceError("it advances a seed or a metric, which a trace cannot; remove it")
            if any(map(is_concrete_int, free)):
                raise TraceError(
                    "the batch size gets fixed, which a trace cannot have; remove it (podring's "
                    "crop, flip and erase can augment images)"
                )
        except LayerError:
            raise
        except Exception as error:
            raise LayerError(f"in {spoken(layer)}, {describe(error)}") from None
        for x in keras.tree.flatten(result) if regularizer is not None else ():
            penalty = _penalty(regularizer, x, per_sample=True)
            scope.add_loss(regularizer(x) / x.shape[0] if penalty is None else penalty)
        return result

    overrides: dict[str, Any] = {"call": call, "activity_regularizer": None}
    if built_in_name(layer) in RECURRENT:
        overrides["inner_loop"] = functools.partial(inner_loop, run, layer)
    return overrides


class KerasModule(nn.Module):
    """It has its own copy of the weights. `forward` has a parameter for each input of the model."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        refuse_unsupported(model)
        for layer in layers_of(model):
            if built_in_name(layer) in ("", "Lambda"):
                on_torch(layer, spoken(layer))
        self.network = Network(on_torch(model, "the model"))
        self.keras_config = ""
        # Only the export needs it, and a layer of the user's may have none.
        with contextlib.suppress(Exception):
            self.keras_config = config_of(model)
        self._identity = os.urandom(16)

        self.variables = [weight.variable for weight in weights_of(model)]  # The user's.
        shapes = [weight.layout.shape for weight in self.network.weights]
        if shapes != [tuple(variable.shape) for variable in self.variables]:
            raise TraceError("the model's config builds other weights; set KERAS_BACKEND=torch")
        for weight, variable in zip(self.network.weights, self.variables, strict=True):
            weight.variable.trainable = variable.trainable
            owner, name = weight.name.split(".")
            if owner not in self._modules:
                self.add_module(owner, nn.Module())
            if variable.trainable:
                parameter = nn.Parameter(weight.stored(variable))
                self.get_submodule(owner).register_parameter(name, parameter)
            else:
                self.get_submodule(owner).register_buffer(name, weight.stored(variable))

        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        signature = inspect.Signature(
            [inspect.Parameter(name, kind) for name in self.network.input_names()]
        )

        def forward(*args: Any, **kwargs: Any) -> KerasOutputs:
            inputs = signature.bind(*args, **kwargs).args
            return self.network.run(self.tensors(), inputs, self.training)

        vars(forward)["__signature__"] = signature
        self.forward = forward

    def tensors(self) -> list[Tensor]:
        """One for each of the network's weights."""
        names = (weight.name.split(".") for weight in self.network.weights)
        return [getattr(self._modules[owner], name) for owner, name in names]

    def fingerprint_parts(self) -> object:
        return self._identity
