"""The one call from a record to its tracks."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ..io.records.axes import Axes, TimeDirection, time_downward
from ..io.records.detections import Detections
from ..io.records.record import MAX_COLUMNS, Record, as_array, check_size
from .association.linking import link
from .association.significance import stands_out
from .detection import Detector, shipped_detector
from .peaks import Peaks, Places
from .refinement.fit import refine
from .sampling import Sampling
from .tracks import Track, Tracks

_OPEN_PERIOD = 4 * MAX_COLUMNS  # a sector is part of a circle so large that its ends never meet
_LONGEST_PAUSE = 256  # rows that stand for a longer gap in the times


def track(
    record: ArrayLike | Detections,
    *,
    bearings: ArrayLike | None = None,
    times: ArrayLike | None = None,
    seconds_per_row: float | None = None,
    time: TimeDirection | None = None,
    model: Detector | str | Path | None = None,
) -> Tracks:
    """Find the tracks in a bearing-time record. Arguments override the axes that `read_record` found.

    Args:
        record: a 2-D array in which targets are high, on any scale. NaN and ±inf mark lost data.
        bearings: each beam's, or the first and the last, in degrees. Default: the full circle from -180°.
        times: each row's, as seconds or time stamps. Default: rows of `seconds_per_row`, which is 1, from 0.
        time: the direction in which time runs through `record`. Default: down.
        model: a run's folder, a checkpoint, or a `Detector` loaded from one. Default: the shipped tracker.
    """
    if isinstance(record, Detections):
        span = None if bearings is None else tuple(np.ravel(bearings).tolist())
        if times is not None or time is not None or (span and len(span) != 2):
            raise ValueError("detections take only the seconds per row, and a first and last bearing")
        record, bearings, seconds_per_row = record.record(span, seconds_per_row), None, None
    array = as_array(record)
    axes = Axes.of(record if isinstance(record, Record) else array, bearings, times, seconds_per_row, time)
    detector = model if isinstance(model, Detector) else Detector(model) if model else shipped_detector()
    values, wrap = time_downward(array, axes.time)[:, : axes.circle], axes.circle is not None
    width = values.shape[1]
    values, row_of = _evenly_timed(values, axes.times)

    mask = np.zeros(array.shape, bool)
    marks, tracks = time_downward(mask, axes.time), list[Track]()
    for peaks, runners_up in _follow(values, wrap, detector):
        real = row_of[peaks.rows] >= 0
        if not len(rows := row_of[peaks.rows][real]):
            continue
        places = np.array([peaks.columns[real], runners_up[real]])
        places = (places + 0.5) % width - 0.5 if wrap else places.clip(0, width - 1)
        marks[rows, np.rint(places).astype(int) % width] = True
        degrees = axes.degrees(places[0])
        tracks.append(
            Track(len(tracks) + 1, axes.times[rows], degrees, peaks.strengths[real], rows, places[0])
        )
    marks[:, width:] = marks[:, :1]  # a last column that repeats the first
    return Tracks(tuple(tracks), mask, axes, array)


def _evenly_timed(values: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The record with lost rows where its times skip some, and each row's place in `values`, or -1."""
    steps = np.diff(times)
    places = np.append(0, np.rint((steps / np.median(steps)).clip(1, _LONGEST_PAUSE)).astype(int).cumsum())
    row_of = np.full(places[-1] + 1, -1)
    row_of[places] = np.arange(len(values))
    if len(row_of) == len(values):
        return values, row_of
    check_size(len(row_of) * values.shape[1])
    filled = np.full((len(row_of), values.shape[1]), np.nan, np.promote_types(values.dtype, np.float32))
    filled[places] = values
    return filled, row_of


def _follow(values: np.ndarray, wrap: bool, detector: Detector) -> Iterator[tuple[Peaks, np.ndarray]]:
    """Each track, and a second column to mark in each of its rows."""
    sampling = Sampling.of(values)
    thinned = sampling.thin(values)
    period = thinned.shape[1] if wrap else _OPEN_PERIOD
    rough = link(detector(thinned, wrap), period, _live_rows(thinned))
    rough = [peaks for peaks in rough if stands_out(peaks, thinned, wrap)]
    for peaks, clearance in zip(rough, _clearances(rough, period), strict=True):
        columns, runners_up = refine(thinned, wrap, peaks, clearance)
        peaks = replace(peaks, columns=columns)
        if thinned.shape != values.shape:
            peaks = sampling.restore(peaks)
            runners_up = peaks.columns
        yield peaks, runners_up


def _live_rows(values: np.ndarray) -> np.ndarray:
    """A lost ping is one value throughout, be it NaN, -inf or black."""
    return np.fmax.reduce(values, axis=1) > np.fmin.reduce(values, axis=1)


def _clearances(tracks: list[Peaks], period: float) -> list[np.ndarray]:
    if not tracks:
        return []
    points = Peaks.joined(tracks)
    (_, distances), _ = Places(points, period).two_nearest(points.rows, points.columns)
    return np.split(distances, np.cumsum([len(peaks) for peaks in tracks])[:-1])
