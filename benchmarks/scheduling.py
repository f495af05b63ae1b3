"""Where and how the kernel runs a peer's threads."""

import os


def tune_scheduling(rank: int) -> None:
    """Must run before Gloo starts its threads, which inherit both settings.

    Under the default policy a Gloo thread that wakes preempts the one that woke it, often while
    that one holds a lock it needs. The batch policy lets the running thread finish first.
    """
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cores[rank % len(cores)]})
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
