"""One rank of tuned DDP, which follows a recipe and then scores and saves the model.

Rank 0 writes a summary.json with podring's field names, and an estimate of the steps left out.
"""

import argparse
import json
import math
import os
import time
from dataclasses import replace
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

from benchmarks.dataset import Split, scale
from benchmarks.model import model_for
from benchmarks.scheduling import tune_scheduling
from benchmarks.trainers import ddp_trainer
from benchmarks.workload import Recipe

WARM_UP_STEPS = 5
SCORED_AT_ONCE = 64  # Larger batches fall out of the cache.


def accuracy(model: nn.Module, split: Split) -> float:
    """Each rank scores a share, with rank 0's running statistics."""
    for buffer in model.buffers():
        dist.broadcast(buffer, src=0)
    model.eval()
    share = torch.arange(dist.get_rank(), len(split), dist.get_world_size())
    correct = torch.tensor(0)
    with torch.no_grad():
        for batch in torch.split(share, SCORED_AT_ONCE):
            classes = model(scale(split.images[batch])).argmax(dim=1)
            correct += (classes == split.labels[batch]).sum()
    dist.all_reduce(correct)
    return int(correct) / len(split)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("style", choices=["eager", "scripted", "compiled"])
    parser.add_argument("scratch", type=Path, help="an empty folder that the ranks share")
    parser.add_argument("recipe", type=json.loads, help="a Recipe as JSON")
    parser.add_argument("--rank", type=int, required=True)
    parser.add_argument("--heat", type=int, metavar="STEPS", help="end early, and score nothing")
    args = parser.parse_args()
    recipe = Recipe(**args.recipe)

    tune_scheduling(args.rank)
    rendezvous = (args.scratch / "rendezvous").as_uri()
    dist.init_process_group("gloo", rendezvous, rank=args.rank, world_size=recipe.processes)
    split = Split.read(Path(recipe.data), "train")
    torch.manual_seed(recipe.seed * recipe.processes + args.rank)
    model = model_for(recipe.model, split)
    trainer = ddp_trainer(model, split, recipe.batch_size, args.style)
    total = recipe.epochs * math.ceil(len(split) / recipe.batch_size)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        trainer.optimizer, recipe.learning_rate, total, cycle_momentum=False
    )
    trainer = replace(trainer, schedule=schedule)

    steps = min(args.heat or total, total)
    cold = min(WARM_UP_STEPS, steps - 1)
    summary: dict[str, float] = {"steps": steps, "first_step_unix_seconds": time.time()}
    trainer.train(nn.CrossEntropyLoss(), cold)
    start = time.perf_counter()
    trainer.train(nn.CrossEntropyLoss(), steps - cold)
    summary["seconds_left"] = (total - steps) * (time.perf_counter() - start) / (steps - cold)
    if not args.heat:
        summary["test_accuracy"] = accuracy(model, Split.read(Path(recipe.data), "t10k"))
    if args.rank == 0:
        torch.save(model.state_dict(), args.scratch / "model.pt")
        (args.scratch / "summary.json").write_text(json.dumps(summary))
    dist.barrier()
    os._exit(0)  # Gloo's threads now and then abort an orderly exit.


if __name__ == "__main__":
    main()
