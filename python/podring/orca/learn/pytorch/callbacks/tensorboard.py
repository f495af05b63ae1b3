"""podring's TensorBoard callback under Orca's signature."""

from typing import Any

from podring.callbacks import TensorBoard


class TensorBoardCallback(TensorBoard):
    """`freq` is "epoch", "batch" or a number of steps. `options` go to the SummaryWriter."""

    def __init__(self, log_dir: str, freq: str | int = "epoch", **options: Any) -> None:
        every_steps = None if freq == "epoch" else 1 if freq == "batch" else int(freq)
        super().__init__(log_dir, every_steps, **options)
