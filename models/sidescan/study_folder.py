"""A study's folder. Its results are only ever replaced by those of the same study, or of a larger one."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from ..io.ledger import Ledger
from ..io.output import check_empty, locked
from ..networks.checkpoint import LAST

_RUNS = "runs"
_OUTPUTS = ("results.csv", "detection.csv", "split.csv", "results.png", "predictions.png")


class StudyFolder:
    def __init__(self, path: Path, overwrite: bool) -> None:
        self.path, self.ledger = path, Ledger(path / ".study", overwrite)

    def run(self, arm: str, group: str, fold: int) -> Path:
        return self.path / _RUNS / arm / group / f"fold{fold}"

    def runs(self) -> list[Path]:
        """Those that have begun."""
        return sorted(checkpoint.parent for checkpoint in (self.path / _RUNS).glob(f"*/*/*/{LAST}"))

    @contextlib.contextmanager
    def opened(self, runs: Sequence[Path]) -> Iterator[None]:
        """For the study of these runs alone. Each run that has begun checks its own recipe and data."""
        if not (self.ledger.path.exists() or self.runs()):
            check_empty(self.path, "study")
        with locked(self.path, "running a study in"):
            for run in set(self.runs()) - set(runs):
                arm, group, fold = run.parts[-3:]
                if all(other.parts[-3] != arm for other in runs):
                    problem = f"a study of {arm}: add --loss {arm}"
                elif all(other.parts[-2] != group for other in runs):
                    problem = f"runs on {group}: keep its groups, without --pooled"
                else:
                    problem = f"runs of {fold}: keep its --folds"
                raise FileExistsError(f"{self.path} holds {problem}, or choose another folder")
            self.ledger.claim(_OUTPUTS)
            yield

    def write(self, name: str, content: Callable[[BinaryIO], None]) -> None:
        self.ledger.write(name, content)
