"""A study's folder. Its results are only ever replaced by those of the same study, or of a larger one."""

import contextlib
import hashlib
import io
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from ..io.output import check_outputs, locked, visible_names, written
from ..networks.checkpoint import LAST

_RUNS = "runs"
_OUTPUTS = ("results.csv", "detection.csv", "split.csv", "results.png", "predictions.png")
_LEDGER = ".study"  # the digest of each file that the study has written, one to a line


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


class StudyFolder:
    def __init__(self, path: Path, overwrite: bool) -> None:
        self.path, self.overwrite = path, overwrite

    def run(self, arm: str, group: str, fold: int) -> Path:
        return self.path / _RUNS / arm / group / f"fold{fold}"

    def runs(self) -> list[Path]:
        """Those that have begun."""
        return sorted(checkpoint.parent for checkpoint in (self.path / _RUNS).glob(f"*/*/*/{LAST}"))

    @contextlib.contextmanager
    def opened(self, runs: Sequence[Path]) -> Iterator[None]:
        """For the study of these runs alone. Each run that has begun checks its own recipe and data."""
        ledger = self.path / _LEDGER
        if visible_names(self.path) and not (ledger.exists() or self.runs()):
            raise FileExistsError(f"{self.path} is not empty and holds no study: choose another folder")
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
            ledger.touch()
            check_outputs(self.path / name for name in _OUTPUTS if not self._may_replace(name))
            yield

    def write(self, name: str, content: Callable[[BinaryIO], None]) -> None:
        content(buffer := io.BytesIO())
        with (self.path / _LEDGER).open("ab") as ledger:
            ledger.write(_digest(buffer.getvalue()) + b"\n")
        with written(self.path / name, self._may_replace(name)) as file:
            file.write(buffer.getvalue())

    def _may_replace(self, name: str) -> bool:
        path, ours = self.path / name, (self.path / _LEDGER).read_bytes().split()
        return self.overwrite or (path.is_file() and _digest(path.read_bytes()) in ours)
