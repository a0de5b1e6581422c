"""The tracker itself. It takes rows in blocks, from a whole record or live, and settles the old ones."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from ..inference.sampling import reduced, reduced_width
from .association.gaps import whole_paths
from .association.linking import link
from .confidence import LIKELY_TRACK, track_probability, traffic_of
from .detection import Detector
from .estimates import Estimates, Estimator
from .peaks import OPEN_PERIOD, Peaks, Places

HISTORY = 96  # settled rows that the network and the fits still see
WINDOW_CELLS = 2**20
WINDOW_ROWS = (256, 1024)  # least and most that are settled at once
MAX_GAP = 120  # rows, by default

_SAME_WIDTH = 0.15  # a share of the reduced width; a smaller change is noise in its estimate
_DECIMALS = 6  # so that 0.3 s is three rows of 0.1 s


@dataclass
class _Candidate:
    """A track that may go on."""

    tail: Peaks  # its latest settled peaks, in the network's columns
    likely: bool = False
    number: int = 0  # from when it is first reported
    unreported: Estimates = field(default_factory=lambda: Estimates.joined([]))


@dataclass
class Follower:
    """`lag`, `max_gap` and `min_length` are in rows. Memory depends on them, not on the rows gone by."""

    detector: Detector
    wrap: bool
    lag: int
    max_gap: float = MAX_GAP
    min_length: float = 0

    def __post_init__(self) -> None:
        self.too_short = 0  # tracks that `min_length` left out
        self._rows: list[np.ndarray] = []  # from row `_top` on
        self._top = self._settled = self._end = self._width = 0
        self._candidates: list[_Candidate] = []
        self._numbers = itertools.count(1)

    @classmethod
    def in_seconds(
        cls, detector: Detector, wrap: bool, lag: int, step: float, min_length: float, max_gap: float | None
    ) -> "Follower":
        """For rows of `step` seconds."""
        check_durations(min_length, max_gap)
        gap = MAX_GAP if max_gap is None else round(max_gap / step, _DECIMALS)
        return cls(detector, wrap, lag, gap, round(min_length / step, _DECIMALS))

    def advance(self, rows: np.ndarray, last: bool = False) -> Iterator[tuple[int, Estimates]]:
        """Track numbers, with the points that `rows` settle: those `lag` rows old, or all at the `last`."""
        block = int(np.clip(WINDOW_CELLS // rows.shape[1], *WINDOW_ROWS))
        parts = np.array_split(rows, -(-len(rows) // block) or 1)
        for index, part in enumerate(parts, 1):
            self._rows += [part] if len(part) else []
            self._end += len(part)
            closing = last and index == len(parts)
            if (horizon := self._end - (0 if closing else self.lag)) > self._settled:
                yield from self._settle(horizon, closing)

    def _settle(self, horizon: int, closing: bool) -> Iterator[tuple[int, Estimates]]:
        record = np.concatenate(self._rows)
        if not any(candidate.likely for candidate in self._candidates):  # or their columns would change
            width = reduced_width(record)
            if abs(width - self._width) > _SAME_WIDTH * width:
                self._width, self._candidates = width, []
        period = self._width if self.wrap else OPEN_PERIOD
        peaks = self.detector(reduced(record, self._width), self.wrap)
        peaks = replace(peaks, rows=peaks.rows + self._top)

        tails = [candidate.tail for candidate in self._candidates]
        newest = None if closing else self._end - 1
        sequels, born = link(tails, peaks[peaks.rows >= self._settled], period, self.max_gap, newest)
        born = [track for track in born if track.rows[0] < horizon]
        candidates = self._candidates + [_Candidate(peaks[:0]) for _ in born]
        tracks = [Peaks.joined(parts) for parts in zip(tails, sequels, strict=True)] + born
        paths = whole_paths(tracks, peaks, period)
        traffic = traffic_of(paths, len(record) * self._width)
        for candidate, track, path in zip(candidates, tracks, paths, strict=True):
            candidate.likely = candidate.likely or track_probability(path, traffic) > LIKELY_TRACK
            candidate.tail = track[track.rows < horizon][-HISTORY:]

        estimate = Estimator(record, self._top, self._width, self.wrap)
        likely = Peaks.joined(path for each, path in zip(candidates, paths, strict=True) if each.likely)
        neighbours = Places(likely.rows, likely.columns, period)
        for candidate, path in zip(candidates, paths, strict=True):
            if path.rows[-1] >= self._settled and (candidate.likely or not closing):
                points = estimate(path, neighbours if candidate.likely else None)
                yield from self._report(candidate, points[points.rows >= self._settled], horizon)

        self._candidates = []
        for candidate in candidates:
            patience = self.max_gap if candidate.likely else min(self.max_gap, HISTORY)
            if not closing and horizon - candidate.tail.rows[-1] <= patience + 1:
                self._candidates.append(candidate)
            elif candidate.likely and len(candidate.unreported):
                self.too_short += 1
        top = max(horizon - HISTORY, 0)
        self._rows, self._top, self._settled = [record[top - self._top :]], top, horizon

    def _report(
        self, candidate: _Candidate, points: Estimates, horizon: int
    ) -> Iterator[tuple[int, Estimates]]:
        """Points are held back until their track is likely and has lasted `min_length`."""
        points = Estimates.joined([candidate.unreported, points])
        settled = points[points.rows < horizon]
        lasted = points.rows[-1] - points.rows[0] if len(points) else 0
        if len(settled) and (candidate.number or (candidate.likely and lasted >= self.min_length)):
            candidate.number = candidate.number or next(self._numbers)
            yield candidate.number, settled
            settled = settled[:0]
        candidate.unreported = settled[settled.rows >= horizon - HISTORY - self.min_length]


def check_durations(min_length: float, max_gap: float | None) -> None:
    for name, seconds in {"least length": min_length, "longest gap": max_gap or 0}.items():
        if not 0 <= seconds < math.inf:
            raise ValueError(f"the {name} must be 0 or more seconds: got {seconds}")
