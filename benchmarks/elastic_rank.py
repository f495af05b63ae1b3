"""One rank under torchrun: tuned DDP that goes on from a checkpoint, and trains until it is ended.

After its first step it writes its process id and the time to the file RESTART-RANK.json.
"""

import argparse
import json
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist

from benchmarks.dataset import Split
from benchmarks.nets import loss_of
from benchmarks.scheduling import tune_scheduling
from benchmarks.trainers import ddp_trainer
from benchmarks.workload import Workload
from benchmarks.zoo import ZOO

STEPS_BETWEEN_CHECKPOINTS = 50


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path, help="an empty folder that the ranks share")
    parser.add_argument("workload", type=json.loads, help="a Workload as JSON")
    args = parser.parse_args()
    workload = Workload(**args.workload)
    rank, restart = int(os.environ["RANK"]), os.environ["TORCHELASTIC_RESTART_COUNT"]

    tune_scheduling(rank)
    rendezvous = (args.scratch / f"rendezvous-{restart}").as_uri()
    dist.init_process_group("gloo", rendezvous, rank=rank, world_size=workload.processes)
    split = Split.read(Path(workload.data), "train")
    model = ZOO[workload.model](split.shape, split.classes)
    # Eager, because that starts soonest.
    trainer = ddp_trainer(model, split, workload.batch_size, "eager")
    checkpoint = args.scratch / "checkpoint.pt"
    if checkpoint.exists():
        weights, optimizer = torch.load(checkpoint)
        model.load_state_dict(weights)
        trainer.optimizer.load_state_dict(optimizer)

    loss = loss_of(workload.model)
    trainer.train(loss, 1)
    partial = args.scratch / f"partial-{rank}"
    partial.write_text(json.dumps({"pid": os.getpid(), "time": time.time()}))
    partial.replace(args.scratch / f"{restart}-{rank}.json")
    while True:
        trainer.train(loss, STEPS_BETWEEN_CHECKPOINTS)
        if rank == 0:
            torch.save((model.state_dict(), trainer.optimizer.state_dict()), partial)
            partial.replace(checkpoint)


if __name__ == "__main__":
    main()
