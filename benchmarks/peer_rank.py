"""One process of a peer. It times each workload that it is sent, until its socket closes.

A line of JSON goes each way. A model stays built and warm until another is asked for.
"""

import argparse
import functools
import json
import os
import socket
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist

from benchmarks import trainers
from benchmarks.dataset import Split
from benchmarks.model import model_for
from benchmarks.nets import loss_of
from benchmarks.scheduling import tune_scheduling
from benchmarks.workload import Workload

TRAINERS = {
    "ddp": trainers.ddp_trainer,
    "horovod": trainers.horovod_trainer,
    "single": trainers.single_trainer,
}


def join(args: argparse.Namespace) -> Callable[[], object]:
    """Meets the other ranks, and returns their barrier."""
    if args.framework == "single":
        return lambda: None
    if args.framework == "horovod":
        import horovod.torch as hvd

        tune_scheduling(int(os.environ["PMI_RANK"]))
        hvd.init()
        return lambda: hvd.allreduce(torch.zeros(1), name="barrier")
    if args.style != "tutorial":
        tune_scheduling(args.rank)
    rendezvous = (args.scratch / "rendezvous").as_uri()
    dist.init_process_group("gloo", rendezvous, rank=args.rank, world_size=args.ranks)
    return dist.barrier


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=TRAINERS)
    parser.add_argument("style", choices=["eager", "scripted", "compiled", "tutorial"])
    parser.add_argument("scratch", type=Path, help="the folder that holds the socket")
    parser.add_argument("--rank", type=int, default=0)
    parser.add_argument("--ranks", type=int, default=1)
    args = parser.parse_args()
    barrier = join(args)

    @functools.lru_cache(maxsize=1)
    def trainer_for(data: str, name: str, batch_size: int) -> trainers.Trainer:
        split = Split.read(Path(data), "train")
        if len(split) < batch_size:
            raise ValueError(f"{len(split)} samples are too few for a batch of {batch_size}")
        torch.manual_seed(args.rank)
        model = model_for(name, split)
        # An epoch's short last batch would be compiled anew, on the clock.
        whole = len(split) - len(split) % batch_size
        split = Split(split.images[:whole], split.labels[:whole])
        if args.style == "tutorial":
            return trainers.tutorial_trainer(model, split, batch_size)
        return TRAINERS[args.framework](model, split, batch_size, args.style)

    connection = socket.socket(socket.AF_UNIX)
    connection.connect(str(args.scratch / "socket"))
    answers = connection.makefile("w")
    print(os.getpid(), file=answers, flush=True)
    for line in connection.makefile():
        workload = Workload(**json.loads(line))
        trainer = trainer_for(workload.data, workload.model, workload.batch_size)
        barrier()
        start = time.perf_counter()
        samples = trainer.train(loss_of(workload.model), workload.steps)
        print(json.dumps([samples, time.perf_counter() - start]), file=answers, flush=True)
    os._exit(0)  # Gloo's threads now and then abort an orderly exit.


if __name__ == "__main__":
    main()
