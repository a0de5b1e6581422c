"""What a file says of one side of a record: a name, and a number or time stamp for each row or column."""

import re
import warnings
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

Kind = Literal["time", "bearing", "level"]

_SECONDS_IN = {
    **dict.fromkeys(("ns", "nsec", "nanosecond", "nanoseconds"), 1e-9),
    **dict.fromkeys(("us", "μs", "usec", "μsec", "microsec", "microsecond", "microseconds"), 1e-6),
    **dict.fromkeys(("ms", "msec", "millis", "millisec", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("days", "datenum"), 86400.0),
}
_DEGREES_IN = {
    **dict.fromkeys(("rad", "radian", "radians"), 180 / np.pi),
    **dict.fromkeys(("mrad", "milliradians"), 0.18 / np.pi),
    **dict.fromkeys(("deg", "degs", "degree", "degrees", "grad", "°"), 1.0),
}
_WORDS: dict[Kind, set[str]] = {
    "time": {"t", "time", "times", "timestamp", "timestamps", "datetime", "utc", "epoch", "elapsed"}
    | {"datenum", "sec", "secs", "seconds", "minutes", "hours"}
    | {"zeit", "uhrzeit", "temps", "heure", "tiempo", "hora"},
    "bearing": {"bearing", "bearings", "brg", "azimuth", "azimuths", "az", "backazimuth", "baz", "doa"}
    | {"angle", "angles", "theta", "peilung", "gisement", "azimut"},
    "level": {"level", "snr", "db", "amplitude", "power", "intensity", "strength", "value", "pegel"},
}
_DAY = 86400.0
_LARGEST = 1e19  # Unix time in nanoseconds is below it


def words_in(name: str) -> list[str]:
    """The words of "Time (ms)", "bearing_deg" or "trueBearing". A lone sign beyond ASCII is a degree sign,
    since nothing tells which code page it was written in."""
    words = re.findall(r"[^\W\d_]+|[^\0-\x7f]", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name))
    return ["°" if len(word) == 1 and not word.isascii() else word.casefold() for word in words]


def kind_of(name: str) -> Kind | None:
    words = set(words_in(name))
    if words & (_DEGREES_IN.keys() | _WORDS["bearing"]):
        words.discard("t")  # °T is degrees true
    return next((kind for kind, known in _WORDS.items() if known & words), None)


def states_angle(name: str) -> bool:
    return kind_of(name) == "bearing" or not _DEGREES_IN.keys().isdisjoint(words_in(name))


def plainness(name: str) -> int:
    """Higher for "bearing (deg)" than for "bearing error", and for "time (s)" than for "duration (sec)"."""
    words = set(words_in(name)) - _DEGREES_IN.keys() - _SECONDS_IN.keys()
    foreign = words - _WORDS[kind] if (kind := kind_of(name)) else words
    return -len(words) - 2 * len(foreign)


class Axis(NamedTuple):
    """`values` are numbers, NumPy times or text. They are interpreted only if no option overrides them."""

    values: np.ndarray
    name: str = ""
    start: str | None = None  # the time stamp of second 0, for numbers

    @property
    def kind(self) -> Kind | None:
        return kind_of(self.name) if self.values.dtype.kind in "uif" else "time"

    def _numbers(self) -> np.ndarray:
        """With NaN for what is not finite."""
        values = self.values.astype(float)
        values[np.isinf(values)] = np.nan
        if (np.abs(values) > _LARGEST).any():
            raise ValueError(f"{np.nanmax(np.abs(values)):g} is too large for a time or a bearing")
        return values

    def degrees(self, other_remedy: str = ", or give --bearings") -> np.ndarray:
        values, words = self._numbers(), words_in(self.name)
        unit = next((degrees for word, degrees in _DEGREES_IN.items() if word in words), None)
        if not unit and np.abs(values[np.isfinite(values)]).max(initial=0) < 6.3:
            raise ValueError(
                "the bearings are so small that they may be radians or sines: put deg or rad in their "
                f"name{other_remedy}"
            )
        return values * (unit or 1)

    def seconds(self) -> tuple[np.ndarray, str | None]:
        """Seconds, and the time stamp of second 0 if there is one. Numbers are kept as they count."""
        if self.values.dtype.kind == "m":
            return self.values / np.timedelta64(1, "s"), None
        if self.values.dtype.kind not in "uif":
            return _stamps(self.values)
        values = self._numbers()
        known = values[np.isfinite(values)]
        unit = seconds_in_unit(self.name, known)
        origin = known.min() if unit == _DAY and len(known) else 0  # days count from some program's own date
        return _past_midnight((values - origin) * unit), self.start


def seconds_in_unit(name: str, values: np.ndarray) -> float:
    """The unit in `name`. Or else seconds, unless the numbers can only be dates: Unix time in ms, µs or ns,
    or a spreadsheet's days."""
    if stated := next((_SECONDS_IN[word] for word in words_in(name) if word in _SECONDS_IN), None):
        return stated
    if words_in(name)[-1:] in (["d"], ["day"]) and "of" not in words_in(name):  # not "time of day"
        return _DAY
    if len(values) < 2:
        return 1.0
    if values[0] > 1e11:
        return 1000.0 ** -np.ceil(np.log10(values[0] / 1e11) / 3)
    return _DAY if 2e4 < values[0] < 8e5 and np.ptp(values) / len(values) < 1e-3 else 1.0


def _past_midnight(seconds: np.ndarray) -> np.ndarray:
    """A time of day starts again at midnight. Times that leap both ways are in no order, and are kept."""
    known = np.isfinite(seconds)
    if known.any() and seconds[known].min() >= 0 and seconds[known].max() <= _DAY:
        days = np.diff(seconds[known], prepend=seconds[known][0]) / _DAY
        midnights = np.sign(days) * (np.abs(days) > 0.9)
        if min(np.max(days - midnights), np.max(midnights - days)) < 0.5:
            seconds = seconds.copy()
            seconds[known] -= _DAY * np.cumsum(midnights)
    return seconds


def _stamps(values: np.ndarray) -> tuple[np.ndarray, str | None]:
    readings = stamp_readings(values, ", or give --seconds-per-row")
    if readings[0].dtype.kind == "m":
        return _past_midnight(readings[0].dt.total_seconds().to_numpy()), None
    stamps = readings[0]
    zoned = re.search(r"(Z|UTC|GMT|:\d\d([.,]\d+)? ?[+-]\d\d(:?\d\d)?) *$", str(values[stamps.argmin()]))
    start = stamps.min().tz_localize(None).isoformat() + ("Z" if zoned else "")
    return (stamps - stamps.min()).dt.total_seconds().to_numpy(), start


def stamp_readings(values: np.ndarray, other_remedy: str = "") -> "list[pd.Series]":
    """Times of day as durations, or dates in UTC. There are two readings if day and month may swap."""
    import pandas as pd

    texts = pd.Series(values).astype(str).fillna("").str.replace(r"(?<=:\d\d),(?=\d)", ".", regex=True)
    given = ~texts.isin(["", "NaT"])
    if texts[given].str.fullmatch(r"(\d+ days? )?\d+:\d\d:\d\d(\.\d+)?").all():
        return [pd.to_timedelta(texts, errors="coerce")]
    if texts[given].str.fullmatch(r"\d+:\d\d(\.\d+)?").all():
        raise ValueError(
            f"the time {texts[given].iloc[0]} may be hours or minutes: write it as H:MM:SS{other_remedy}"
        )
    readings = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of each order of day and month that does not fit
        for order in ({"format": "ISO8601"}, {"dayfirst": False}, {"dayfirst": True}):
            stamps = pd.to_datetime(texts, errors="coerce", utc=True, **order)
            if stamps[given].notna().all():
                readings.append(stamps)
                if "format" in order:
                    break
    if not readings:
        example = texts[given & stamps.isna()].iloc[0]
        raise ValueError(f"cannot read the time {example[:40]!r}: write it in ISO form{other_remedy}")
    if texts[given].str.fullmatch(r"[\d:.]+ ?[AaPp][Mm]").all():
        return [readings[0] - readings[0].dt.normalize()]
    # 01/02 and 02/02 are a day apart, or a month. The rows of one record follow closely.
    spans = [reading.max() - reading.min() for reading in readings]
    return [reading for reading, span in zip(readings, spans, strict=True) if span == min(spans)]
