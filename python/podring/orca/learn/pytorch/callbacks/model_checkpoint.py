import re
from pathlib import Path

from podring._errors import MissingFileError, local_path
from podring._training import Figures
from podring.callbacks import Callback

LAST = "last.ckpt"


class ModelCheckpoint(Callback):
    """With "runs/net-{epoch}", it saves runs/net-epoch=1.ckpt and so on, and then runs/last.ckpt."""

    def __init__(self, filepath: str, save_weights_only: bool = False) -> None:
        self.filepath = local_path("filepath", filepath)

    def on_epoch_end(self, epoch: int, logs: Figures) -> None:
        name = re.sub(r"\{(\w+)", r"\1={\1", self.filepath.name).format(**logs)
        self.training.estimator.save(self.filepath.with_name(f"{name}.ckpt"))

    def on_train_end(self, logs: Figures) -> None:
        self.training.estimator.save(self.filepath.with_name(LAST))

    @classmethod
    def get_latest_checkpoint(cls, dirname: str) -> str:
        if not (path := Path(dirname, LAST)).exists():
            raise MissingFileError(f"{path} does not exist, as no fit has finished there")
        return str(path)
