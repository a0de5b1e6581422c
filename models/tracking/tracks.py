"""The tracker's result."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..io.output import written
from ..io.records.axes import Axes


@dataclass(frozen=True, eq=False)
class Track:
    """One target, with an entry for each row in which it is followed.

    Attributes:
        number: from 1, in order of appearance.
        rows, columns: its place in the record with time running down. Columns are sub-pixel.
        confidence: the network's, in 0-1. It is 0 where a short gap was filled in.
    """

    number: int
    time_s: np.ndarray
    bearing_deg: np.ndarray
    confidence: np.ndarray
    rows: np.ndarray
    columns: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Tracks(Sequence[Track]):
    """A sequence of `Track`. `mask` is boolean, and lies as `record` does."""

    tracks: tuple[Track, ...]
    mask: np.ndarray
    axes: Axes
    record: np.ndarray

    def __len__(self) -> int:
        return len(self.tracks)

    def __getitem__(self, index: int) -> Track:  # type: ignore[override]
        return self.tracks[index]

    @property
    def count_text(self) -> str:
        return "1 track" if len(self) == 1 else f"{len(self)} tracks"

    def __repr__(self) -> str:
        return f"<{self.count_text} in a record of shape {self.mask.shape}, {self.axes}>"

    def to_csv(self, path: str | Path, overwrite: bool = True) -> None:
        with written(Path(path), overwrite) as file:
            file.write(b"track,time_s,bearing_deg,confidence\n")
            for track in self:
                points = np.column_stack([track.time_s, track.bearing_deg, track.confidence]).tolist()
                file.writelines(b"%d,%.14g,%.4f,%.3f\n" % (track.number, *point) for point in points)
