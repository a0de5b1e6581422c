"""The one call from a record to its tracks."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from .axes import Axes, TimeDirection, time_downward
from .detection import Detector, shipped_detector
from .linking import link
from .peaks import Peaks, Places
from .record import MAX_COLUMNS, as_record
from .refinement import refine
from .sampling import Sampling
from .significance import stands_out
from .tracks import Track, Tracks

_OPEN_PERIOD = 4 * MAX_COLUMNS  # a sector is part of a circle so large that its ends never meet


def track(
    record: ArrayLike,
    *,
    bearings: tuple[float, float] | None = None,
    seconds_per_row: float = 1.0,
    time: TimeDirection = "down",
    model: Detector | str | Path | None = None,
) -> Tracks:
    """Find the tracks in a bearing-time record.

    Args:
        record: a 2-D array in which targets are high, on any scale. NaN and ±inf mark lost data.
        bearings: the centres of the first and last beam, in degrees. Default: the full circle from -180°.
        time: the direction in which time runs through `record`.
        model: a run's folder, a checkpoint, or a `Detector` loaded from one. Default: the shipped tracker.
    """
    record = as_record(record)
    values = time_downward(record, time)
    if values.shape[1] > MAX_COLUMNS:
        raise ValueError(
            f"{values.shape[1]:,} bearings are more than the limit of {MAX_COLUMNS:,}: does time run across?"
        )
    axes = Axes.of(values.shape[1], bearings, seconds_per_row)
    detector = model if isinstance(model, Detector) else Detector(model) if model else shipped_detector()
    values, wrap = values[:, : axes.circle], axes.circle is not None
    width = values.shape[1]

    mask = np.zeros(record.shape, bool)
    marks, tracks = time_downward(mask, time), []
    for number, (peaks, runners_up) in enumerate(_follow(values, wrap, detector), 1):
        places = np.array([peaks.columns, runners_up])
        places = (places + 0.5) % width - 0.5 if wrap else places.clip(0, width - 1)
        marks[peaks.rows, np.rint(places).astype(int) % width] = True
        times, columns = peaks.rows * float(seconds_per_row), places[0]
        tracks.append(Track(number, times, axes.degrees(columns), peaks.strengths, peaks.rows, columns))
    marks[:, width:] = marks[:, :1]  # a last column that repeats the first
    return Tracks(tuple(tracks), mask, axes)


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
