from typing import Any

from podring.callbacks import Callback


class MaxstepsCallback(Callback):
    reads_weights = False

    def __init__(self, max_step: int) -> None:
        self.max_step = max_step

    def fit_options(self) -> dict[str, Any]:
        return {"max_steps": self.max_step}
