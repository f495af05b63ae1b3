"""One Optuna study, as a process of its own. It writes its outcome as JSON."""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path

import optuna
import torch
from torch import nn

from benchmarks.session.work import BATCH, EPOCHS, Choice, Split, new_model, splits

Train = Callable[[optuna.Trial, Choice, Split, Split], float]


def train_in_pytorch(trial: optuna.Trial, choice: Choice, train: Split, valid: Split) -> float:
    model = new_model(choice)
    optimizer = torch.optim.Adam(model.parameters(), choice.rate, fused=True)
    for epoch in range(EPOCHS):
        order = torch.randperm(len(train[1]))
        model.train()
        for x, y in zip(*(torch.split(part[order], BATCH) for part in train), strict=True):
            optimizer.zero_grad()
            torch.autograd.backward(nn.functional.cross_entropy(model(x), y))
            optimizer.step()
        with torch.inference_mode():
            loss = nn.functional.cross_entropy(model.eval()(valid[0]), valid[1]).item()
        trial.report(loss, epoch)
        if trial.should_prune():
            raise optuna.TrialPruned
    return loss


def start_podring(executors: int, cores: int) -> Train:
    import podring

    podring.init_context("local", num_nodes=executors, cores=cores, verbose=False)

    def train_in_podring(trial: optuna.Trial, choice: Choice, train: Split, valid: Split) -> float:
        model = new_model(choice)
        optimizer = torch.optim.Adam(model.parameters(), choice.rate)
        estimator = podring.Estimator.from_torch(
            model=model, optimizer=optimizer, loss=nn.CrossEntropyLoss()
        )
        pruning = podring.callbacks.OptunaPruning(trial)
        figures = estimator.fit(train, EPOCHS, BATCH, validation_data=valid, callbacks=[pruning])
        return float(figures[-1]["val_loss"])

    return train_in_podring


class Replay(optuna.pruners.BasePruner):
    """Ends each trial where another study did. Dropout's draws differ, and so might the pruning."""

    def __init__(self, epochs: list[int]) -> None:
        self._epochs = epochs
        self._median = optuna.pruners.MedianPruner()

    def prune(self, study: optuna.Study, trial: optuna.trial.FrozenTrial) -> bool:
        self._median.prune(study, trial)  # For its cost.
        return self._epochs[trial.number] == len(trial.intermediate_values) < EPOCHS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("outcome", type=Path)
    parser.add_argument("--rows", type=int, required=True)
    parser.add_argument("--trials", type=int, required=True)
    parser.add_argument("--threads", type=int, required=True, help="of PyTorch, or of an executor")
    parser.add_argument("--executors", type=int, default=0, help="0 for plain PyTorch")
    parser.add_argument("--replay", type=Path, help="the outcome whose pruning it repeats")
    args = parser.parse_args()

    start = time.perf_counter()
    train, valid = splits(args.rows)
    if args.executors:
        run = start_podring(args.executors, args.threads)
    else:
        run = train_in_pytorch
        torch.set_num_threads(args.threads)

    def objective(trial: optuna.Trial) -> float:
        choice = Choice(
            trial.suggest_int("width", 32, 256, log=True),
            trial.suggest_float("dropout", 0, 0.5),
            trial.suggest_float("rate", 1e-4, 1e-2, log=True),
        )
        return run(trial, choice, train, valid)

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    replayed = json.loads(args.replay.read_text())["epochs"] if args.replay else None
    # A sampler that learns from the losses would give the contenders different trials.
    study = optuna.create_study(
        sampler=optuna.samplers.RandomSampler(seed=0),
        pruner=Replay(replayed) if replayed else optuna.pruners.MedianPruner(),
    )
    study.optimize(objective, n_trials=args.trials)
    outcome = {
        "seconds": time.perf_counter() - start,
        "epochs": [len(trial.intermediate_values) for trial in study.trials],
        "best": study.best_value,
    }
    args.outcome.write_text(json.dumps(outcome))


if __name__ == "__main__":
    main()
