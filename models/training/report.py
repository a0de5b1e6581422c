"""What a run shows as it goes: a progress bar, validation lines and TensorBoard scalars."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TaskID
from torch.utils.tensorboard import SummaryWriter

LINES = 20  # validation lines printed in a run, at most


@dataclass
class Report:
    log: SummaryWriter
    bar: Progress
    task: TaskID
    steps: int
    printed: int = 0  # the step of the latest line

    def step(self, step: int, loss: float) -> None:
        self.log.add_scalar("train/loss", loss, step)
        self.bar.update(self.task, completed=step, description=f"loss {loss:.4f}")

    def validation(self, step: int, scores: dict[str, float]) -> None:
        for name, value in scores.items():
            self.log.add_scalar(f"validation/{name}", value, step)
        if step * LINES // self.steps > self.printed * LINES // self.steps:
            self.bar.console.print(f"step {step}/{self.steps}: validation {summary(scores)}")
            self.printed = step


@contextlib.contextmanager
def reporting(logs: Path, console: Console, after: int, steps: int) -> Iterator[Report]:
    """A report of the steps that follow `after`. What a killed run logged beyond that step is dropped."""
    with SummaryWriter(logs, purge_step=after + 1) as log, progress_bar(console) as bar:
        yield Report(log, bar, bar.add_task("", total=steps, completed=after), steps, after)


def progress_bar(console: Console) -> Progress:
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


def summary(scores: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.4f}" for name, value in scores.items())
