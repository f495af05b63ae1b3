from podring.callbacks import TensorBoard


class TensorBoardCallback(TensorBoard):
    """`freq` is "epoch", "batch" or a number of steps."""

    def __init__(self, log_dir: str, freq: str | int = "epoch") -> None:
        super().__init__(log_dir, None if freq == "epoch" else 1 if freq == "batch" else int(freq))
