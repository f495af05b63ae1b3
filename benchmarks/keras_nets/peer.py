"""One process of TensorFlow, with its batches in memory. It writes its rate to a file."""

import argparse
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks.keras_nets.model import NETS
from benchmarks.keras_nets.works import WORKS

STEPS_PER_EXECUTION = 32


def batches_of(model: Any, folder: Path, batch_size: int, rank: int, ranks: int) -> Any:
    """They are formed once, and never shuffled. podring shuffles and gathers in every epoch."""

    def column(name: str, dtype: str | None = None) -> Any:
        return np.asarray(np.load(folder / f"{name}.npy")[rank::ranks], dtype)

    inputs = tuple(column(each.name, each.dtype) for each in model.inputs)
    samples = (inputs if len(inputs) > 1 else inputs[0], column("label"))
    batches = tf.data.Dataset.from_tensor_slices(samples).batch(batch_size, drop_remainder=True)
    cached = batches.cache()
    for _ in cached:
        pass
    return cached.repeat().prefetch(2)


def alone(args: argparse.Namespace) -> Callable[[int], None]:
    model = NETS[args.work](jit_compile=args.xla, steps_per_execution=STEPS_PER_EXECUTION)
    batches = batches_of(model, args.data, WORKS[args.work].batch_size, 0, 1)

    def train(steps: int) -> None:
        model.fit(batches, steps_per_epoch=steps, shuffle=False, verbose=0)

    return train


def mirrored(args: argparse.Namespace) -> Callable[[int], None]:
    """Keras 3's fit fails under this strategy, so the loop is written out."""
    workers = [f"127.0.0.1:{port}" for port in args.ports]
    task = {"type": "worker", "index": args.rank}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": workers}, "task": task})
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    with strategy.scope():
        model = NETS[args.work]()
        model.optimizer.build(model.trainable_variables)
    size = WORKS[args.work].batch_size // len(workers)
    own = batches_of(model, args.data, size, args.rank, len(workers))
    batches = iter(strategy.distribute_datasets_from_function(lambda _: own))
    loss_of = tf.keras.losses.get(model.loss)

    def gradients_of(inputs: Any, labels: Any) -> Any:
        with tf.GradientTape() as tape:
            outputs = model(inputs, training=True)
            loss = tf.reduce_mean(loss_of(labels[:, None], outputs)) / len(workers)
        # Dense gradients share one all-reduce, and each sparse one would need exchanges of its own.
        return list(map(tf.convert_to_tensor, tape.gradient(loss, model.trainable_variables)))

    local = tf.function(gradients_of, jit_compile=args.xla)

    def step(inputs: Any, labels: Any) -> None:
        model.optimizer.apply(local(inputs, labels), model.trainable_variables)

    def several_steps(iterator: Any) -> None:
        for _ in tf.range(STEPS_PER_EXECUTION):
            strategy.run(step, next(iterator))

    execute = tf.function(several_steps)

    def train(steps: int) -> None:
        for _ in range(steps // STEPS_PER_EXECUTION):
            execute(batches)

    return train


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("work", choices=WORKS)
    add("data", type=Path)
    add("result", type=Path)
    add("--steps", type=int, required=True)
    add("--xla", action="store_true")
    add("--threads", type=int, nargs=2, required=True, metavar=("WITHIN", "BETWEEN"))
    add("--ports", type=int, nargs="+", help="of all workers, for MultiWorkerMirroredStrategy")
    add("--rank", type=int, default=0)
    args = parser.parse_args()
    tf.config.threading.set_intra_op_parallelism_threads(args.threads[0])
    tf.config.threading.set_inter_op_parallelism_threads(args.threads[1])
    train = mirrored(args) if args.ports else alone(args)
    train(2 * STEPS_PER_EXECUTION)  # Tracing and compiling are not timed.
    steps = max(args.steps // STEPS_PER_EXECUTION, 1) * STEPS_PER_EXECUTION
    start = time.perf_counter()
    train(steps)
    rate = steps * WORKS[args.work].batch_size / (time.perf_counter() - start)
    if args.rank == 0:
        args.result.write_text(str(rate))


if __name__ == "__main__":
    main()
