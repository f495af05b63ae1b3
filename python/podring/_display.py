"""What a session shows: its log, a fit's progress bar, and the link to the job's page."""

import html
import logging
import sys
import warnings
from collections.abc import Mapping
from typing import Any

from podring._protocol import Message

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # Of a notebook without widgets, which gets a bar of text.
    from tqdm.auto import tqdm

SECONDS_BETWEEN_LINES = 10


class _AboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(f"podring: {level}{record.getMessage()}", file=sys.stderr)


log = logging.getLogger("podring")
log.addHandler(_AboveBars())
log.propagate = False
log.setLevel(logging.INFO)


def in_notebook() -> bool:
    return "ipykernel" in sys.modules


def show_page(url: str) -> None:
    if in_notebook() and log.isEnabledFor(logging.INFO):
        display: Any = sys.modules["IPython.display"]
        link = f'<a href="{html.escape(url)}" target="_blank">The job\'s page</a>'
        display.display(display.HTML(link))
    else:
        log.info("the job's page is at %s", url)


class ProgressDisplay:
    """A line for each epoch. Between them a terminal or a notebook gets a bar, and a log lines."""

    def __init__(self, earlier_epochs: int) -> None:
        self._earlier_epochs = earlier_epochs
        self._draws = log.isEnabledFor(logging.INFO) and (in_notebook() or sys.stderr.isatty())
        self._bar: Any = None
        self._next_line = float(SECONDS_BETWEEN_LINES)

    def show(self, progress: Message, scores: Mapping[str, float]) -> None:
        epochs = (self._earlier_epochs + n for n in (progress.epoch, progress.total_epochs))
        title = "epoch {}/{}".format(*epochs)
        rate = progress.samples / max(progress.seconds, 1e-9)
        figures = f"loss {progress.epoch_loss:.4f}  {rate:.0f} samples/s"
        if self._draws:
            if self._bar is None:
                layout = "{desc} {percentage:3.0f}%|{bar}| {remaining} left{postfix}"
                self._bar = tqdm(total=progress.total_steps, bar_format=layout, leave=False)
            self._bar.set_description_str(title, refresh=False)
            self._bar.set_postfix_str(figures, refresh=False)
            self._bar.update(progress.step - self._bar.n)
        is_due = not self._draws and progress.seconds >= self._next_line
        if is_due or progress.epoch_ended or progress.step == progress.total_steps:
            self._next_line = progress.seconds + SECONDS_BETWEEN_LINES
            validation = "".join(f"  {name} {value:.4f}" for name, value in scores.items())
            steps = f"step {progress.step}/{progress.total_steps}"
            log.info("%s  %s  %s%s", title, steps, figures, validation)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
