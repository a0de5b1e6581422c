"""A text table with a line for each point: its track, its time and its bearing."""

import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import naming
from ..records.axis import Axis, kind_of, plainness, states_angle, words_in
from ..records.columns import named_column, stamp_texts
from ..tables.reading import Table, read_table
from ..text import open_text
from .points import Points
from .times import Times

_TRACK_WORDS = (  # by preference
    {"track", "tracks", "trackid", "spur", "piste"},
    {"target", "contact", "group", "mmsi", "ziel", "cible"},
    {"source", "name", "label"},
    {"id"},
)
_NUMBER_WORDS = {"id", "no", "nr", "num", "number", "name", "true", "truth"}
_TITLE_LINES = 50
_EXPECTED = "the header must name them, as track,time_s,bearing_deg does"


@dataclass(frozen=True, eq=False)
class _TrackTable:
    track: np.ndarray
    times: Times
    bearing_deg: np.ndarray

    def points(self, clock: Times, remedy: str) -> Points:
        """A line without a bearing is a gap in its track."""
        given = np.isfinite(self.bearing_deg)
        seconds = self.times.counted_as(clock, remedy) if given.any() else self.times.seconds
        return Points.of(self.track[given], seconds[given], self.bearing_deg[given])


def read_points(path: str | Path, start: str | None = None) -> Points:
    """The points in a file. Time stamps become seconds from `start`, such as a record's `axes.start`."""
    table, clock = _read(Path(path)), Times(np.zeros(1)) if start is None else Times.of_start(start)
    with naming(path):
        return table.points(clock, "give its times in seconds, or the record's as time stamps")


def read_pair(found: Path, true: Path, start: str | None = None) -> tuple[Points, Points]:
    """Two files' points on one clock. `start` is the time stamp of second 0, for a file with no stamps."""
    tables = _read(found), _read(true)
    clocks = [table.times for table in tables if np.isfinite(table.bearing_deg).any()] or [tables[0].times]
    clock = max(clocks, key=lambda times: times.counted) if start is None else Times.of_start(start)
    with naming(f"{found} and {true}"):
        remedy = "give the time stamp of second 0 with --start"
        return tables[0].points(clock, remedy), tables[1].points(clock, remedy)


def _read(path: Path) -> _TrackTable:
    with naming(path):
        if _has_no_points(path):
            return _TrackTable(np.zeros(0, int), Times(np.zeros(0)), np.zeros(0))
        table = read_table(path, lambda cells: None, lambda name: _track_rank(name) is not None)
        if (column := named_column(table, "bearing")) is None:
            raise ValueError(f"no column of bearings: {_EXPECTED}")
        bearings = Axis(table.numeric([column])[:, 0], table.labels[column]).degrees(other_remedy="")
        times, given = _times(table), np.isfinite(bearings)
        tracks = _tracks(table, times.seconds[given])
        for lacking, what in ((~np.isfinite(times.seconds), "time"), (tracks == "", "track")):
            if len(rows := np.flatnonzero(lacking & given)):
                raise ValueError(f"row {rows[0] + 1} under the header has a bearing but no {what}")
        return _TrackTable(_numbered(tracks, given), times, bearings)


def _has_no_points(path: Path) -> bool:
    """Whether the file is empty, or ends with its header."""
    with open_text(path) as file:
        lines = list(itertools.islice(filter(lambda line: any(map(str.isalnum, line)), file), _TITLE_LINES))
    return not lines or (
        len(lines) < _TITLE_LINES
        and not any(map(str.isdigit, lines[-1]))
        and {"time", "bearing"} <= set(map(kind_of, words_in(lines[-1])))
        and not any(line.lstrip(' "')[0].isdigit() for line in lines)
    )


def _track_rank(name: str) -> int | None:
    """For "track", "Track ID" or "target_no", but not for "track_quality"."""
    words = set(words_in(name))
    fits = (
        rank for rank, known in enumerate(_TRACK_WORDS) if words & known and words <= known | _NUMBER_WORDS
    )
    return next(fits, None)


def _tracks(table: Table, seconds: np.ndarray) -> np.ndarray:
    ranks = {column: rank for column in table.texts if (rank := _track_rank(table.names[column])) is not None}
    if ranks:
        return table.texts[min(ranks, key=ranks.__getitem__)]
    if len(np.unique(seconds)) < len(seconds):
        raise ValueError(f"no column of tracks, though times repeat: {_EXPECTED}")
    return np.full(len(table.numbers), "1", object)


def _numbered(tracks: np.ndarray, given: np.ndarray) -> np.ndarray:
    """Whole numbers where all tracks have them, so that 1 and 1.0 are one track. Otherwise names."""
    indices, names = pd.factorize(np.where(given, tracks, "0"))
    whole = pd.Series(names).str.extract(r"^([-+]?[0-9]{1,18})(?:[.,]0*)?$")[0]
    return (whole.to_numpy(np.int64) if whole.notna().all() else np.asarray(names, str))[indices]


def _times(table: Table) -> Times:
    columns = range(len(table.names))
    texts = stamp_texts(table, [column for column in columns if _track_rank(table.names[column]) is None])
    numeric = [
        column for column in columns if column not in table.texts and not states_angle(table.labels[column])
    ]
    if (
        texts is not None
    ):  # beside stamps, only a column that is plainly the time counts, and no "delay (seconds)"
        numeric = [column for column in numeric if _is_plain_time(table.labels[column])]
    numeric = [
        column for column in numeric if column in table.faults or np.isfinite(table.numbers[:, column]).any()
    ]
    if (column := named_column(table, "time", numeric)) is not None:
        times = Times.of_numbers(table.numeric([column])[:, 0], table.labels[column])
        return times if texts is None else times.stamped(Times.of_stamps(texts))
    if texts is None and (column := named_column(table, "time")) in table.texts:
        texts = table.texts[column]
    if texts is None:
        raise ValueError(f"no column of times: {_EXPECTED}")
    return Times.of_stamps(texts)


def _is_plain_time(label: str) -> bool:
    return all(kind_of(word) == "time" or plainness(word) == 0 for word in words_in(label))
