"""Turns a PyTorch model, with its loss, optimizer and scheduler, into a file that podring trains.

The file is a Trace of proto/model.proto, as JSON. The podring program carries a copy of this
package and runs it, under another name, on a user's model.py. So its modules import only torch,
the standard library and, by relative imports, each other.
"""

from . import version  # noqa: F401
from .errors import TraceError, describe
from .labels import Labels
from .sample import fitting_sample
from .schedule import DEFAULT_STEPS, steps_per_batch
from .target import target_for
from .trace import write_trace

__all__ = [
    "DEFAULT_STEPS",
    "Labels",
    "TraceError",
    "describe",
    "fitting_sample",
    "steps_per_batch",
    "target_for",
    "write_trace",
]
