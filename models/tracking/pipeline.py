"""The one call from a record to its tracks."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ..inference.sampling import evenly_timed, row_stride
from ..io.records.axes import Axes, TimeDirection, time_downward
from ..io.records.detections import Detections
from ..io.records.record import Record, as_array
from .detection import Detector, as_detector
from .estimates import Estimates
from .follower import HISTORY, Follower
from .peaks import OPEN_PERIOD
from .tracks import Track, Tracks, on_axis


def track(
    record: ArrayLike | Detections,
    *,
    bearings: ArrayLike | None = None,
    times: ArrayLike | None = None,
    seconds_per_row: float | None = None,
    time: TimeDirection | None = None,
    model: Detector | str | Path | None = None,
    min_length: float = 0,
    max_gap: float | None = None,
) -> Tracks:
    """Find the tracks in a bearing-time record. Arguments override the axes that `read_record` found.

    Args:
        record: a 2-D array in which targets are high, on any scale. NaN and ±inf mark lost data.
        bearings: each beam's, or the first and the last, in degrees. Default: the full circle from -180°.
        times: each row's, as seconds or time stamps. Default: rows of `seconds_per_row`, which is 1, from 0.
        time: the direction in which time runs through `record`. Default: down.
        model: a run's folder, a checkpoint, or a `Detector` loaded from one. Default: the shipped tracker.
        min_length: the seconds that a track must last, from its first bearing to its last.
        max_gap: the longest silence, in seconds, through which a track keeps its number. Default: 120 rows.
    """
    if isinstance(record, Detections):
        span = None if bearings is None else tuple(np.ravel(bearings).tolist())
        if times is not None or time is not None or (span and len(span) != 2):
            raise ValueError("detections take only the seconds per row, and a first and last bearing")
        record, bearings, seconds_per_row = record.record(span, seconds_per_row), None, None
    array = as_array(record)
    axes = Axes.of(record if isinstance(record, Record) else array, bearings, times, seconds_per_row, time)
    step = float(np.median(np.diff(axes.times)))
    values, wrap = time_downward(array, axes.time)[:, : axes.circle], axes.circle is not None
    stride = row_stride(values)
    follower = Follower.in_seconds(as_detector(model), wrap, HISTORY, stride * step, min_length, max_gap)
    values, row_of = evenly_timed(values, axes.times, (follower.max_gap + 1) * stride)

    mask = np.zeros(array.shape, bool)
    marks, width, tracks = time_downward(mask, axes.time), values.shape[1], list[Track]()
    found = gathered(follower.advance(values[stride // 2 :: stride], last=True)).values()
    for thinned in sorted(found, key=lambda points: (points.rows[0], on_axis(points.columns[0], axes))):
        points = _in_every_row(thinned, stride, len(values), width if wrap else OPEN_PERIOD)
        points = replace(points, rows=row_of[points.rows])
        if len(points := points[points.rows >= 0]):
            for columns in (points.columns, points.runners_up):
                marks[points.rows, np.rint(on_axis(columns, axes)).astype(int) % width] = True
            tracks.append(Track.of(len(tracks) + 1, points, axes, axes.times[points.rows], step))
    marks[:, width:] = marks[:, :1]  # a last column that repeats the first
    return Tracks(tuple(tracks), mask, axes, array, "" if tracks else _why_none(values, follower))


def gathered(settled: Iterable[tuple[int, Estimates]]) -> dict[int, Estimates]:
    """Each track's points, by its number."""
    parts = defaultdict(list)
    for number, points in settled:
        parts[number].append(points)
    return {number: Estimates.joined(parts[number]) for number in sorted(parts)}


def _in_every_row(points: Estimates, stride: int, height: int, period: float) -> Estimates:
    """Points found in every `stride`th row, in the rows that those stand for."""
    if stride == 1:
        return points
    rows = (points.rows[:, None] * stride + np.arange(stride)).ravel()
    columns = np.unwrap(points.columns, period=period)  # each window has turns of its own
    whole = replace(points, rows=points.rows * stride + stride // 2, columns=columns).at(rows[rows < height])
    return replace(whole, runners_up=whole.columns, rates=whole.rates / stride)


def _why_none(values: np.ndarray, follower: Follower) -> str:
    sample = values[:: 1 + values.size // 2**20].astype(float)
    if not len(known := sample[np.isfinite(sample)]):
        return "all of the data is lost (NaN or infinite)"
    if len(known) < sample.size / 2:
        return "most of the data is lost: it is NaN or infinite, or the times skip many rows"
    low, middle, high = np.quantile(known, (0, 0.5, 1))
    if low == high:
        return f"the record is {low:g} throughout"
    if follower.too_short:
        return f"none lasts the least length, though {follower.too_short} shorter would count"
    if middle == high:
        return "most of the record is at its highest level: if tracks are dark, invert it (--colormap gray_r)"
    return (
        "nothing runs down the record that noise would not explain; check that targets are high, and --time"
    )
