"""Which stored values are black and white."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_FULL_SCALES = (1, 255, 4095, 65535)
_DECIBEL_RANGE = 120.0
_QUIETEST_DECIBELS = -400.0


def storage_of(dtype: np.dtype) -> str:
    """Files of one storage share a scale."""
    return "8-bit" if dtype == np.uint8 else "float" if dtype.kind == "f" else "integer"


class Levels(NamedTuple):
    """Of one image's pixels. `high` leaves out the brightest thousandth, so a hot pixel does not move it."""

    low: float
    median: float
    high: float
    peak: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Levels":
        return cls(*np.quantile(values.astype(float), (0, 0.5, 0.999, 1)).tolist())


class Scale(NamedTuple):
    """Maps stored values to an amplitude that is 0 at `black` and 1 at `white`."""

    black: float = 0.0
    white: float = 255.0
    decibels: bool = False

    @classmethod
    def parse(cls, text: str) -> "Scale":
        numbers, units = re.subn(r"(?i)db", "", text)
        try:
            black, white = map(float, numbers.split(":"))
        except ValueError:
            black = white = math.nan
        if not -1e38 < black < white < 1e38:
            raise ValueError(f"the levels must be BLACK:WHITE, such as 0:4095 or -60:0dB, not {text!r}")
        return cls(black, white, bool(units))

    @classmethod
    def full(cls, value: float) -> "Scale":
        """The first usual full scale that holds `value`. Sonars often put 12 bits in a deeper file."""
        return cls(0, next((white for white in _FULL_SCALES if value <= white), value))

    @classmethod
    def fit(cls, images: Sequence[Levels]) -> "Scale":
        """One scale for these images. An amplitude is never negative, so values that mostly are, are dB."""
        median, high = np.median([each.median for each in images]), max(each.high for each in images)
        low = min(each.low for each in images)
        if median < 0 and low < _QUIETEST_DECIBELS:
            raise ValueError(
                f"most pixels are negative, down to {low:g}, and so neither amplitudes nor dB: "
                "give --nodata if a value marks no data, or --levels BLACK:WHITE"
            )
        if median < 0:
            return cls(math.ceil(high) - _DECIBEL_RANGE, math.ceil(high), decibels=True)
        usual = cls.full(high / 1.05)  # resampling overshoots a little
        return usual if high <= 0 or high > usual.white / 4 else cls(0, high)

    def __str__(self) -> str:
        return f"{self.black:.9g}:{self.white:.9g}{'dB' * self.decibels}"

    def holds(self, image: Levels) -> bool:
        return self.black <= image.median <= self.white

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """float32, and above 1 where a value is above white."""
        amplitude, black, white = values.astype(np.float32), self.black, self.white
        if self.decibels:
            amplitude = 10 ** (np.minimum(amplitude - np.float32(white), _DECIBEL_RANGE) / 20)
            black, white = 10 ** ((black - white) / 20), 1
        if black or values.dtype.kind != "u":
            amplitude = np.maximum(amplitude - np.float32(black), 0)
        return amplitude / np.float32(white - black)
