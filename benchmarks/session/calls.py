"""What calls cost in a warm session."""

import itertools
import time
from collections.abc import Callable

import torch
from torch import nn

import podring
from benchmarks.session.work import BATCH, Choice, new_model, splits

WARM_UP = 3


def milliseconds_of_calls(executors: int, cores: int, repeats: int) -> dict[str, list[float]]:
    (x, y), _ = splits(50 * (repeats + WARM_UP) + BATCH)
    unseen, widths = iter(torch.split(x, 50)), itertools.count(129)
    batch = x[:BATCH], y[:BATCH]

    def new_estimator(width: int = 128) -> podring.Estimator:
        model = new_model(Choice(width, 0.1, 1e-3))
        optimizer = torch.optim.Adam(model.parameters())
        return podring.Estimator.from_torch(
            model=model, optimizer=optimizer, loss=nn.CrossEntropyLoss()
        )

    podring.init_context("local", num_nodes=executors, cores=cores, verbose=False)
    try:
        estimator = new_estimator()
        calls: dict[str, Callable[[], object]] = {
            "`fit` of one step": lambda: estimator.fit(batch, 1, BATCH),
            "`predict` on 50 new rows": lambda: estimator.predict(next(unseen)),
            "`fit` of one step, a model of a new width": lambda: new_estimator(next(widths)).fit(
                batch, 1, BATCH
            ),
        }
        return {
            name: [_milliseconds(call) for _ in range(WARM_UP + repeats)][WARM_UP:]
            for name, call in calls.items()
        }
    finally:
        podring.stop_context()


def _milliseconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - start)
