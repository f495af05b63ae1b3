"""Checkpoints under the names that Orca gives them."""

import re
from pathlib import Path

from podring._errors import MissingFileError, local_path
from podring._training import Figures
from podring.callbacks import Callback, fill_in

LAST = "last.ckpt"


class ModelCheckpoint(Callback):
    """With "runs/net-{epoch}", it saves runs/net-epoch=1.ckpt and so on, and then runs/last.ckpt.

    It saves after every `interval` epochs, or without `by_epoch` steps, which {iter} counts.
    """

    def __init__(
        self,
        filepath: str,
        save_weights_only: bool = False,
        by_epoch: bool = True,
        interval: int = -1,
    ) -> None:
        self.filepath = local_path("filepath", filepath)
        self.interval = max(interval, 1)
        self.every_steps = None if by_epoch else self.interval

    def on_step_end(self, step: int, logs: Figures) -> None:
        self._save(logs)

    def on_epoch_end(self, epoch: int, logs: Figures) -> None:
        if self.every_steps is None and epoch % self.interval == 0:
            self._save(logs)

    def on_train_end(self, logs: Figures) -> None:
        self.training.estimator.save(self.filepath.with_name(LAST))

    @classmethod
    def get_latest_checkpoint(cls, dirname: str) -> str:
        if not (path := Path(dirname, LAST)).exists():
            raise MissingFileError(f"{path} does not exist, as no fit has finished there")
        return str(path)

    def _save(self, logs: Figures) -> None:
        pattern = re.sub(r"\{(\w+)", r"\1={\1", self.filepath.name)
        name = fill_in(pattern, logs | {"iter": self.training.step}, self)
        self.training.estimator.save(self.filepath.with_name(f"{name}.ckpt"))
