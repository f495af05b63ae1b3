"""A job that a seed decides, and what PyTorch makes of it."""

import copy
import math
import random

import torch
from torch import nn

from tests.generator.nets import Hooked, StepCounter, draw_net
from tests.generator.recipes import CLASSES, draw_loss, draw_optimizer, draw_schedule, draw_targets

LEAST_MEASURED = 3  # Statistics of fewer samples are too ill-conditioned to compare.


class Job:
    def __init__(self, seed):
        draw = random.Random(seed)
        torch.manual_seed(seed)
        self.loss = draw_loss(draw)
        self.net = draw_net(draw, CLASSES, per_pixel=self.loss.target == "pixel classes")
        self.replicas = draw.choice([1, 2, 2, 3, 4])
        self.executors = draw.choice([1, 1, 1, min(2, self.replicas)])
        self.cores = draw.choice([1, 1, 2])
        self.epochs = draw.randint(1, 3)
        self.drop_last = draw.random() < 0.15
        self.clip_norm = draw.choice([None, None, 0.5])

        # Without statistics, a last batch may leave some replicas no sample at all.
        least = LEAST_MEASURED * self.replicas if self.net.measures_batches else 1
        self.batch_size = max(least, self.replicas) + draw.randint(1, 6)
        last = draw.choice([0, least, draw.randrange(least, self.batch_size)])
        samples = self.batch_size * draw.randint(1, 2) + last
        self.train, self.test = self._draw_split(samples), self._draw_split(self.batch_size + 2)

        per_epoch = (math.floor if self.drop_last else math.ceil)(samples / self.batch_size)
        self.steps = self.epochs * per_epoch
        self.optimizer = draw_optimizer(draw, [n for n, _ in self.net.module.named_parameters()])
        self.schedule = draw_schedule(draw, self.epochs, self.steps)

    def _draw_split(self, count):
        targets = draw_targets(self.loss, count, self.net.output_shape, self.batch_size)
        return self.net.draw_inputs(count), targets

    def flags(self):
        flags = ["--no-shuffle", "--batch-size", self.batch_size, "--epochs", self.epochs]
        flags += ["--replicas", self.replicas, "--num-executors", self.executors]
        flags += ["--executor-cores", self.cores]
        flags += ["--drop-last"] if self.drop_last else []
        return flags + (["--clip-norm", self.clip_norm] if self.clip_norm else [])

    def refusals(self):
        """Words for each cause that the docs give for refusing this job."""
        causes = {
            "changes '.*steps'": self.net.has(StepCounter),
            "register_hook": self.net.has(Hooked),
            "SyncBatchNorm": self.net.has(nn.SyncBatchNorm) and self.replicas > 1,
            "amsgrad": self.optimizer(self.net.module).defaults.get("amsgrad"),
            self.schedule.refusal: self.schedule.refusal,
        }
        return [words for words, applies in causes.items() if applies]


class Reference:
    """One PyTorch process. Where replicas would differ from it under DDP, it plays each in turn."""

    def __init__(self, job, dtype):
        self._job = job
        self._dtype = dtype
        self.model = copy.deepcopy(job.net.module).to(dtype)
        self._loss = copy.deepcopy(job.loss.function)
        if isinstance(self._loss, nn.Module):
            self._loss.to(dtype)

    def fit(self):
        """Returns the last epoch's mean loss."""
        job = self._job
        optimizer = job.optimizer(self.model)
        scheduler = job.schedule.create(optimizer)
        trained = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        batches = self._batches(job.train)[: job.steps // job.epochs]
        self.model.train()
        for _ in range(job.epochs):
            total = 0
            for x, y in batches:
                self.model.zero_grad()
                loss = self._training_loss(x, y)
                loss.backward()
                if job.clip_norm:
                    nn.utils.clip_grad_norm_(trained, job.clip_norm)
                optimizer.step()
                total += loss.item() * len(x)
                if scheduler and job.schedule.per_batch:
                    scheduler.step()
            if scheduler and not job.schedule.per_batch:
                scheduler.step()
        return total / sum(len(x) for x, _ in batches)

    @torch.no_grad()
    def test_loss(self):
        self.model.eval()
        outputs = [(self.model(x), y) for x, y in self._batches(self._job.test)]
        if self._job.loss.sums_over_samples:
            return self._loss(*map(torch.cat, zip(*outputs, strict=True))).item()
        return self._mean_of_losses(outputs).item()

    def _batches(self, split):
        x, y = (t.to(self._dtype) if t.is_floating_point() else t for t in split)
        size = self._job.batch_size
        return list(zip(x.split(size), y.split(size), strict=True))

    def _training_loss(self, x, y):
        job = self._job
        if job.net.measures_batches:
            output = self._forward_as_ddp(x.tensor_split(job.replicas))
        else:
            output = self.model(x)
        if job.loss.sums_over_samples:
            return self._loss(output, y)
        slices = zip(output.tensor_split(job.replicas), y.tensor_split(job.replicas), strict=True)
        return self._mean_of_losses([(part, targets) for part, targets in slices if len(part)])

    def _mean_of_losses(self, parts):
        total = sum(self._loss(output, y) * len(y) for output, y in parts)
        return total / sum(len(y) for _, y in parts)

    def _forward_as_ddp(self, slices):
        """Every replica starts from the same buffers, and those of replica 0 are kept."""
        shared = {id(parameter): parameter for parameter in self.model.parameters()}
        replicas = [self.model, *(copy.deepcopy(self.model, dict(shared)) for _ in slices[1:])]
        return torch.cat([replica(x) for replica, x in zip(replicas, slices, strict=True)])
