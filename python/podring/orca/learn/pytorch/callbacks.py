"""Says why there is nothing to import here."""

from podring._options import NO_CALLBACKS

raise ImportError(NO_CALLBACKS)
