"""The tracker's result."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..io.output import written
from ..io.records.axes import Axes
from .estimates import Estimates

# The CSV's columns after the track's number, which are attributes of `Track`, with their formats.
_COLUMNS = {
    "time_s": "%.14g",
    "bearing_deg": "%.4f",
    "confidence": "%.3f",
    "level": "%.5g",
    "bearing_rate_deg_s": "%.4g",
    "bearing_error_deg": "%.3g",
}


@dataclass(frozen=True, eq=False)
class Track:
    """One target, with an entry for each row in which it is sounding.

    Attributes:
        number: from 1, in order of appearance.
        confidence: the probability that a source is sounding there.
        rows, columns: its place in the record with time running down. Columns are sub-pixel.
        level: above the row's median, in the record's units. NaN where data is lost.
        bearing_error_deg: one standard deviation.
    """

    number: int
    time_s: np.ndarray
    bearing_deg: np.ndarray
    confidence: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    level: np.ndarray
    bearing_rate_deg_s: np.ndarray
    bearing_error_deg: np.ndarray

    @classmethod
    def of(
        cls, number: int, points: Estimates, axes: Axes, time_s: np.ndarray, seconds_per_row: float
    ) -> "Track":
        columns = on_axis(points.columns, axes)
        degrees_per_column = axes.unwrapped(columns + 0.5) - axes.unwrapped(columns - 0.5)
        return cls(
            number,
            time_s,
            axes.degrees(columns),
            points.confidences,
            points.rows,
            columns,
            points.levels,
            points.rates * degrees_per_column / seconds_per_row,
            points.errors * np.abs(degrees_per_column),
        )


def on_axis(columns: np.ndarray, axes: Axes) -> np.ndarray:
    """Unwrapped columns, brought round the circle or to the edge of the sector."""
    return (columns + 0.5) % axes.circle - 0.5 if axes.circle else columns.clip(0, len(axes.bearings) - 1)


@dataclass(frozen=True, eq=False, repr=False)
class Tracks(Sequence[Track]):
    """A sequence of `Track`. `mask` is boolean, and lies as `record` does.

    Where there are no tracks, `why_none` gives the likeliest reason.
    """

    tracks: tuple[Track, ...]
    mask: np.ndarray
    axes: Axes
    record: np.ndarray
    why_none: str = ""

    def __len__(self) -> int:
        return len(self.tracks)

    def __getitem__(self, index: int) -> Track:  # type: ignore[override]
        return self.tracks[index]

    @property
    def count_text(self) -> str:
        return "1 track" if len(self) == 1 else f"{len(self)} tracks"

    def __repr__(self) -> str:
        reason = f": {self.why_none}" if self.why_none else ""
        return f"<{self.count_text} in a record of shape {self.mask.shape}, {self.axes}{reason}>"

    def to_csv(self, path: str | Path, overwrite: bool = True) -> None:
        """With a last column, `timestamp`, if the record has dates."""
        columns = {"track": "%d", **_COLUMNS} | ({"timestamp": "%s"} if self.axes.start else {})
        line = ",".join(columns.values()) + "\n"
        with written(Path(path), overwrite) as file:
            file.write(f"{','.join(columns)}\n".encode())
            for track in self:
                fields = [getattr(track, name).tolist() for name in _COLUMNS]
                if self.axes.start:
                    fields.append(self.axes.stamps(track.time_s))
                file.writelines(
                    (line % (track.number, *point)).encode() for point in zip(*fields, strict=True)
                )
