"""The times of a table of tracks, and how to count them from another table's second 0."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..records.axis import seconds_in_unit, stamp_readings

_DAY = 86400.0
_UNIX_TIMES = 1e8  # seconds from here up are dates: three years, which no record lasts
_UNIX_DAY_0 = {"spreadsheet": 25569, "MATLAB": 719529}


@dataclass(frozen=True, eq=False)
class Times:
    """
    Attributes:
        seconds: for each point, with NaN for none.
        origins: the Unix time of second 0, if known. There are two where day and month may be swapped.
        dated: whether `origins` know the day, and not only the time of day.
        counted: whether `seconds` are the file's own count, and not just those since its earliest stamp.
    """

    seconds: np.ndarray
    origins: tuple[float, ...] = ()
    dated: bool = True
    counted: bool = True

    @classmethod
    def of_numbers(cls, values: np.ndarray, name: str) -> "Times":
        known = values[np.isfinite(values)]
        unit, first = seconds_in_unit(name, known), known.min(initial=np.inf)
        if unit == _DAY and first * unit > _UNIX_TIMES:
            day_0 = _UNIX_DAY_0["MATLAB" if first > _UNIX_DAY_0["MATLAB"] else "spreadsheet"]
            return cls((values - first) * unit, ((first - day_0) * unit,), counted=False)
        return cls(values * unit, (0.0,) if first * unit > _UNIX_TIMES else ())

    @classmethod
    def of_stamps(cls, texts: np.ndarray) -> "Times":
        readings = stamp_readings(texts)
        first = readings[0]
        if first.dtype.kind == "m":
            return cls(_through_midnight(first.dt.total_seconds().to_numpy()), (0.0,), dated=False)
        origins = tuple(sorted({reading.min().timestamp() for reading in readings}))
        return cls((first - first.min()).dt.total_seconds().to_numpy(), origins, counted=False)

    @classmethod
    def of_start(cls, stamp: str) -> "Times":
        """A count of seconds that starts at `stamp`."""
        if not stamp.strip():
            raise ValueError("the time stamp of second 0 is empty")
        return cls(np.zeros(1)).stamped(cls.of_stamps(np.array([stamp], object)))

    def stamped(self, stamps: "Times") -> "Times":
        """These seconds, with the origin that the same points' stamps give them."""
        # The largest difference, since a spreadsheet may have cut the seconds off the stamps.
        lead = pd.Series(stamps.seconds - self.seconds).max()
        if np.isnan(lead):
            return self
        return replace(self, origins=tuple(origin + lead for origin in stamps.origins), dated=stamps.dated)

    @property
    def _middle(self) -> float:
        return (np.nanmin(self.seconds) + np.nanmax(self.seconds)) / 2

    def counted_as(self, other: "Times", remedy: str) -> np.ndarray:
        """The seconds from `other`'s second 0."""
        if not (self.origins and other.origins):
            if not (self.counted and other.counted):
                raise ValueError(f"time stamps cannot be compared with seconds: {remedy}")
            return self.seconds
        shifts = np.subtract.outer(self.origins, other.origins).ravel()
        apart = shifts + self._middle - other._middle
        best = np.abs(apart).argmin()
        days = 0 if self.dated and other.dated else np.rint(apart[best] / _DAY)
        return self.seconds + (shifts[best] - days * _DAY)


def _through_midnight(seconds: np.ndarray) -> np.ndarray:
    """Times of day, in any order. A pause of over half a day is taken as the time outside the record."""
    known = np.unique(seconds[np.isfinite(seconds)])
    pauses = np.diff(known)
    if not len(pauses) or pauses.max() < _DAY / 2 or known[-1] > _DAY:
        return seconds
    return seconds + _DAY * (seconds <= known[pauses.argmax()])
