"""Turns a PyTorch or Keras model, with its loss and optimizer, into a file that podring trains.

The file is a Trace of proto/model.proto. The podring program carries a copy of this package and
runs it, under another name, on a user's model.py. So its modules import only torch, the standard
library and, by relative imports, each other. Keras is imported only once a model needs it.
"""

from . import version  # noqa: F401
from .binding import bind
from .catalog import Catalog, Column
from .errors import TraceError, describe
from .labels import Labels
from .parameters import Parameters
from .schedule import DEFAULT_STEPS, steps_per_batch
from .signature import Signature
from .snapshot import preserved
from .target import with_targets
from .trace import schema_of, write_trace

__all__ = [
    "DEFAULT_STEPS",
    "Catalog",
    "Column",
    "Labels",
    "Parameters",
    "Signature",
    "TraceError",
    "bind",
    "describe",
    "preserved",
    "schema_of",
    "steps_per_batch",
    "with_targets",
    "write_trace",
]
