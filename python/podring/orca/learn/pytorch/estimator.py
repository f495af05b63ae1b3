"""podring's estimator behind the signatures of Orca's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import podring
from podring._errors import InputError
from podring._estimator import DEFAULT_BATCH_SIZE, Predictions
from podring._tables import Table
from podring._training import Figures

__all__ = ["Estimator"]


class Estimator(podring.Estimator):
    """Arguments come in Orca's order and have Orca's meaning. podring's keywords may follow.

    An argument that podring cannot honour is refused, unless it has Orca's default.
    """

    def fit(  # type: ignore[override]
        self,
        data: object,
        epochs: int = 1,
        max_steps: int | None = None,
        batch_size: int | None = None,
        profile: bool = False,
        reduce_results: bool = True,
        feature_cols: Sequence[str] | None = None,
        label_cols: Sequence[str] | None = None,
        validation_data: object = None,
        callbacks: Sequence[object] | None = None,
        **options: Any,
    ) -> list[Figures]:
        """With `max_steps` above 0 it takes that many steps, whatever `epochs` says."""
        counts_steps = max_steps is not None and max_steps > 0
        options |= {
            "max_steps": max_steps if counts_steps else None,
            "profile": profile,
            "reduce_results": reduce_results,
            "feature_cols": feature_cols,
            "label_cols": label_cols,
        }
        return self._fit(
            data, None if counts_steps else epochs, batch_size, validation_data, callbacks, options
        )

    def evaluate(
        self,
        data: object,
        batch_size: int = DEFAULT_BATCH_SIZE,
        num_steps: int | None = None,
        profile: bool = False,
        reduce_results: bool = True,
        feature_cols: Sequence[str] | None = None,
        label_cols: Sequence[str] | None = None,
        callbacks: Sequence[object] | None = None,
        **options: Any,
    ) -> Figures:
        options |= {
            "num_steps": num_steps,
            "profile": profile,
            "reduce_results": reduce_results,
            "feature_cols": feature_cols,
            "label_cols": label_cols,
        }
        refuse_callbacks(callbacks)
        return super().evaluate(data, batch_size, **options)

    def predict(
        self,
        data: object,
        batch_size: int = DEFAULT_BATCH_SIZE,
        feature_cols: Sequence[str] | None = None,
        profile: bool = False,
        callbacks: Sequence[object] | None = None,
        **options: Any,
    ) -> Predictions | Table:
        options |= {"feature_cols": feature_cols, "profile": profile}
        refuse_callbacks(callbacks)
        return super().predict(data, batch_size, **options)

    def shutdown(self, force: bool = False) -> None:
        super().shutdown()


def refuse_callbacks(callbacks: Sequence[object] | None) -> None:
    if callbacks:
        raise InputError("only fit runs callbacks; leave them out here")
