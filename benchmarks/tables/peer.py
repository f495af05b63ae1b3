"""One process of PyTorch, with its tensors in memory. It writes its samples a second to a file."""

import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.peer_steps import in_memory, parse_arguments, train_and_exit
from benchmarks.tables.model import loss_creator, model_creator, optimizer_creator
from benchmarks.tables.nets import Tabular
from benchmarks.tables.works import WORKS

MOST_SAMPLES = 1 << 20


def like_tabular(output: Path) -> tuple[nn.Module, list[Tensor]]:
    """The net of an output folder of podring's, and encoded rows for it."""
    with (output / "model.safetensors").open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    shapes = {name: tensor.get("shape") for name, tensor in header.items()}
    inputs = json.loads((output / "summary.json").read_text())["schema"]["inputs"]
    numbers, categories = (field["dims"][0] for field in inputs)
    rows = 1 << 15
    ids = torch.randint(shapes["embedding.weight"][0], (rows, categories))
    return Tabular(shapes), [torch.randn(rows, numbers), ids, torch.randint(2, (rows,))]


def main() -> None:
    args = parse_arguments(WORKS)
    work = WORKS[args.work]
    config = {"net": work.net, "optimizer": work.optimizer, "scale": 1}
    if work.net == "tabular":
        model, columns = like_tabular(args.data)
        loss: nn.Module = nn.CrossEntropyLoss()
    else:
        model, loss = model_creator(config), loss_creator(config)
        names = [*inspect.signature(model.forward).parameters, "label"]
        arrays = (
            np.load(args.data / f"{name}.npy", mmap_mode="r")[:MOST_SAMPLES] for name in names
        )
        columns = [
            torch.tensor(a, dtype=torch.int64 if a.dtype.kind == "i" else None) for a in arrays
        ]
    optimizer = optimizer_creator(model, config)

    def loss_of(forward: Callable[..., Any], batch: list[Tensor]) -> Tensor:
        value: Tensor = loss(forward(*batch[:-1]), batch[-1])
        return value

    train_and_exit(args, model, optimizer, loss_of, in_memory(columns), work.batch_size)


if __name__ == "__main__":
    main()
