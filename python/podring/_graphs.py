"""Traces a model only if it has changed, and sends its weights only if they have."""

import os
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import safetensors.torch
import torch
from torch import Tensor, nn

from podring import _tracing
from podring._errors import InputError
from podring._fingerprint import fingerprint, fingerprint_of_model
from podring._session import Session
from podring._tracing import Signature
from podring._tracing.refusals import refuse_registered_hooks

T = TypeVar("T")

MOST_MODELS = 32
MOST_FINDINGS = 64  # For one model.


@dataclass
class Findings:
    """What running one model on examples has shown, by the fingerprint of each question."""

    answers: OrderedDict[bytes, Any] = field(default_factory=OrderedDict)
    # The driver's number for each, and the values of the state_dict that it has built in.
    graphs: dict[bytes, tuple[int, dict[str, Tensor]]] = field(default_factory=dict)


class Models:
    """A session's findings, by the fingerprint of a model and its loss."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._findings: OrderedDict[bytes, Findings] = OrderedDict()
        self._forgotten: list[int] = []  # Graphs that the driver has yet to drop.

    def take(self, key: bytes) -> Findings:
        return self._findings.pop(key, None) or Findings()

    def keep(self, key: bytes, findings: Findings) -> None:
        self.forget(self.take(key))
        self._findings[key] = findings
        if len(self._findings) > MOST_MODELS:
            self.forget(self._findings.popitem(last=False)[1])

    def forget(self, findings: Findings) -> None:
        self._forgotten += [graph for graph, _ in findings.graphs.values()]
        findings.graphs.clear()

    def import_trace(self, trace: Path, name: str) -> Any:
        forget, self._forgotten = self._forgotten, []
        fields = {"trace": os.fsencode(trace), "name": name, "forget": forget}
        return self.session.call("import_trace", fields).imported


class Tracer:
    """For one call of an estimator. Its findings are kept when its `with` ends."""

    def __init__(self, models: Models, model: nn.Module, loss: Any) -> None:
        self._models = models
        self._model = model
        self._loss = loss
        self._key = fingerprint_of_model(model, loss)
        self._findings = models.take(self._key)
        self._has_run = False

    def __enter__(self) -> "Tracer":
        return self

    def __exit__(self, *_: object) -> None:
        # A lazy module has its sizes now, and a forward that counts its calls another count.
        key = fingerprint_of_model(self._model, self._loss) if self._has_run else self._key
        self._models.keep(key, self._findings)

    def ask(self, question: object, find_out: Callable[[], T]) -> T:
        """`find_out` may run the model. `question` has all else that its result depends on."""
        answers, key = self._findings.answers, fingerprint(question)
        if key not in answers:
            answers[key] = self._run(find_out)
            if len(answers) > MOST_FINDINGS:
                answers.popitem(last=False)
        answer: T = answers[key]
        return answer

    def graph(self, signature: Signature, trained: set[int], name: str) -> int:
        """`trained` has the ids of the parameters that an optimizer has."""
        try:
            refuse_registered_hooks(self._model, self._loss)
        except _tracing.TraceError as error:
            raise InputError(str(error)) from error
        state = self._model.state_dict(keep_vars=True)
        key = fingerprint(
            (signature, [id(t) in trained for t in state.values()], len(trained), name)
        )
        graphs = self._findings.graphs
        if len(graphs) >= MOST_FINDINGS or (key in graphs and not _holds(state, graphs[key][1])):
            self._models.forget(self._findings)
        if key not in graphs:
            trace = self._models.session.folder / "trace"
            try:
                self._run(
                    lambda: _tracing.write_trace(
                        trace, self._model, signature, loss=self._loss, trained=trained
                    )
                )
                imported = self._models.import_trace(trace, name)
            finally:
                trace.unlink(missing_ok=True)
            constants = {name: state[name].detach().clone() for name in imported.constants}
            graphs[key] = imported.graph, constants
        return graphs[key][0]

    def _run(self, work: Callable[[], T]) -> T:
        self._has_run = True
        try:
            with _tracing.preserved(self._model, large_weights=True):
                return work()
        except _tracing.TraceError as error:
            raise InputError(str(error)) from error


class TensorFile:
    """Tensors in a file for the driver, which is written anew only if they have changed."""

    def __init__(self) -> None:
        self._path: Path | None = None
        self._tensors: dict[str, Tensor] = {}  # A view of that file.

    def path_for(self, tensors: Mapping[str, Tensor], session: Session) -> bytes:
        is_here = self._path is not None and self._path.parent == session.folder
        if not (
            is_here and tensors.keys() == self._tensors.keys() and _holds(tensors, self._tensors)
        ):
            # The driver maps the file, so it gets a new one.
            path = session.folder / f"tensors-{os.urandom(8).hex()}.safetensors"
            safetensors.torch.save_file(_unshared(tensors), path)
            self.take(path)
        assert self._path is not None
        return os.fsencode(self._path)

    def take(self, path: Path) -> dict[str, Tensor]:
        """Makes that file its own, and returns its tensors, which must stay as they are."""
        self.remove()
        self._path, self._tensors = path, safetensors.torch.load_file(path)
        return self._tensors

    def remove(self) -> None:
        if self._path is not None:
            self._path.unlink(missing_ok=True)
        self._path, self._tensors = None, {}

    def holds(self, tensors: Mapping[str, Tensor]) -> bool:
        return _holds(tensors, self._tensors)


def _holds(tensors: Mapping[str, Tensor], wanted: Mapping[str, Tensor]) -> bool:
    def as_words(tensor: Tensor) -> Tensor:
        """So that NaN equals itself."""
        return tensor.detach().view(torch.int32) if tensor.dtype == torch.float32 else tensor

    return all(
        name in tensors
        and tensors[name].dtype == tensor.dtype
        and torch.equal(as_words(tensors[name]), as_words(tensor))
        for name, tensor in wanted.items()
    )


def _unshared(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """safetensors refuses tensors that share memory."""
    seen: set[int] = set()
    unshared = {}
    for name, tensor in tensors.items():
        memory = tensor.untyped_storage().data_ptr()
        unshared[name] = (
            tensor.detach().clone() if memory in seen else tensor.detach()
        ).contiguous()
        seen.add(memory)
    return unshared
