"""Files that a job may write again, as long as nobody else has changed them."""

import hashlib
import io
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from .output import check_outputs, written


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


@dataclass(frozen=True)
class Ledger:
    """`path` lists the digest of each file that the job has written beside it, one to a line."""

    path: Path
    overwrite: bool = False

    def claim(self, names: Iterable[str]) -> None:
        """Refuses, before any work is done, if one of these files is in the way."""
        self.path.touch()
        check_outputs(self.path.with_name(name) for name in names if not self._may_replace(name))

    def write(self, name: str, content: Callable[[BinaryIO], object]) -> None:
        content(buffer := io.BytesIO())
        with self.path.open("ab") as ledger:
            ledger.write(_digest(buffer.getvalue()) + b"\n")
        with written(self.path.with_name(name), self._may_replace(name)) as file:
            file.write(buffer.getvalue())

    def _may_replace(self, name: str) -> bool:
        path, ours = self.path.with_name(name), self.path.read_bytes().split()
        return self.overwrite or (path.is_file() and _digest(path.read_bytes()) in ours)
