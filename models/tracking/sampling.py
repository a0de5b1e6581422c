"""Records with many more pixels than they have independent cells, such as enlarged pictures."""

from dataclasses import dataclass

import numpy as np

from ..inference.normal_scores import normal_scores
from .peaks import Peaks

_SAMPLE_CELLS = 2**17
_LEAST_SIDE = 64
_LONGEST_STRIDE = 16
# Change over a lag against that over twice the lag is 1 for noise and 0.5 for a smooth curve. Down a
# display that keeps a running average of its rows, it is a little over 0.7.
_SMOOTH_DOWN, _SMOOTH_ACROSS = 0.75, 0.62


def _redundancy(sample: np.ndarray, smooth: float) -> int:
    """The longest stride down the first axis that skips only pixels that repeat their neighbours."""

    def change(lag: int) -> float:
        return float(np.abs(sample[lag:] - sample[:-lag]).mean())

    stride = 1
    while 2 * stride <= min(_LONGEST_STRIDE, len(sample) // _LEAST_SIDE):
        if not change(stride) < smooth * change(2 * stride):
            break
        stride *= 2
    return stride


@dataclass(frozen=True)
class Sampling:
    """The record's shape, and the strides at which it is read."""

    height: int
    width: int
    down: int = 1
    across: int = 1

    @classmethod
    def of(cls, record: np.ndarray) -> "Sampling":
        height, width = record.shape
        rows = min(height, _LONGEST_STRIDE * _LEAST_SIDE)
        tall = record[(height - rows) // 2 :][:rows, :: -(-rows * width // _SAMPLE_CELLS)]
        broad = record[:: -(-height * width // _SAMPLE_CELLS)]
        down = _redundancy(normal_scores(tall), _SMOOTH_DOWN)
        across = _redundancy(normal_scores(broad).T, _SMOOTH_ACROSS)
        return cls(
            height, width, down, max(across // 2, 1)
        )  # the bearing's precision needs the spare columns

    def thin(self, record: np.ndarray) -> np.ndarray:
        return record[self.down // 2 :: self.down, self.across // 2 :: self.across]

    def restore(self, track: Peaks) -> Peaks:
        """A track of the thinned record, in the rows and columns of the whole."""
        turns, columns = np.divmod(track.columns + 0.5, len(range(self.across // 2, self.width, self.across)))
        columns = (columns - 0.5) * self.across + self.across // 2 + turns * self.width
        rows = (track.rows[:, None] * self.down + np.arange(self.down)).ravel()
        rows = rows[rows < self.height]
        read = track.rows * self.down + self.down // 2
        fields = (columns, track.strengths, track.spreads * self.across)
        return Peaks(rows, *(np.interp(rows, read, field) for field in fields))
