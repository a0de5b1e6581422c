"""Which of a table's columns are beams, which is time, and which are neither."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ..tables.margins import MIN_SIDE, is_axis, is_counter
from ..tables.reading import Table
from .axis import Axis, Kind, kind_of, plainness, states_angle
from .detections import Detections
from .record import Record, without_margins

_NUMBERED = re.compile(r"(\D*?)([-+]?\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?)(\D*)", re.ASCII)
_CLOCK = re.compile(r"\d:\d\d")
_DATE = re.compile(r"\d+([-./])\w+\1\d+")


def from_table(table: Table) -> Record | Detections:
    beams, header = _numbered_columns(table.names)
    if not beams:
        times, bearings = _times(table, range(len(table.names))), named_column(table, "bearing")
        if times and bearings is not None:
            return _detections(table, times, bearings)
        beams, header = _unnumbered_columns(table)
    if len(beams) < MIN_SIDE:
        raise ValueError(
            f"not a table with at least {MIN_SIDE} columns of numbers, "
            "nor a list of detections under a header that names their time and bearing"
        )
    others = sorted(set(range(len(table.names))) - set(beams))
    rows = _times(table, others) or _rising_column(table, others)
    return without_margins(table.numeric(beams), rows, header)


def _numbered_columns(names: Sequence[str]) -> tuple[list[int], Axis | None]:
    """The columns named alike but for a number, as "40", "40°" or "beam 7" are. The last is no bearing."""
    alike = defaultdict(list)
    for column, name in enumerate(names):
        if match := _NUMBERED.fullmatch(name[:100]):
            alike[f"{match[1].strip()} {match[3].strip()}".strip()].append((column, match[2]))
    families = [words for words, members in alike.items() if len(members) >= MIN_SIDE]
    if len(families) > 1:
        examples = " and ".join(repr(names[alike[words][0][0]]) for words in families[:2])
        raise ValueError(f"it has more than one set of beams, such as {examples}: save one record to a file")
    if not families:
        return [], None
    (words,) = families
    columns, numbers = zip(*alike[words], strict=True)
    values = np.array([float(number.replace(",", ".")) for number in numbers])
    stated = not words or states_angle(words) or words == "s" or kind_of(words) == "time"
    return list(columns), Axis(values, words) if stated else None


def _unnumbered_columns(table: Table) -> tuple[list[int], Axis | None]:
    """From the first column of numbers to the last, and their header if it is one of time stamps."""
    numeric = [
        column
        for column, label in enumerate(table.labels)
        if column not in table.texts and kind_of(table.names[column]) not in ("time", "bearing")
        if label or column < len(table.labels) - 1 or not np.isnan(table.numbers[:, column]).all()
    ]
    if not numeric:
        return [], None
    stamped = [column for column in numeric if _CLOCK.search(table.names[column])]
    if len(stamped) >= MIN_SIDE:
        return stamped, Axis(np.array([table.names[column] for column in stamped], object))
    return list(range(numeric[0], numeric[-1] + 1)), None


def named_column(table: Table, kind: Kind, among: Sequence[int] | None = None) -> int | None:
    """The column whose name most plainly says `kind`."""
    among = range(len(table.labels)) if among is None else among
    rank = {c: plainness(table.labels[c]) for c in among if kind_of(table.labels[c]) == kind}
    found = sorted(rank, key=rank.__getitem__, reverse=True)
    if kind == "bearing" and len(found) > 1 and rank[found[0]] == rank[found[1]]:
        names = " or ".join(repr(table.labels[column]) for column in found[:2])
        raise ValueError(f"cannot tell whether {names} holds the bearings: name one of them 'bearing'")
    return found[0] if found else None


def _times(table: Table, among: Sequence[int]) -> Axis | None:
    """The column named for time if it holds numbers, or else the time stamps."""
    named, stamps = named_column(table, "time", among), stamp_texts(table, among)
    if stamps is None or (named is not None and named not in table.texts):
        return None if named is None else Axis(table.column(named), table.labels[named])
    return Axis(stamps)


def stamp_texts(table: Table, among: Sequence[int]) -> np.ndarray | None:
    """A column of clock times, with that of dates if there is one."""
    examples = {
        column: next(filter(None, table.texts[column]), "") for column in among if column in table.texts
    }
    clock = next((column for column, cell in examples.items() if _CLOCK.search(cell)), None)
    date = next((column for column, cell in examples.items() if _DATE.fullmatch(cell)), None)
    if clock is None:
        return None
    if date is None or _DATE.search(examples[clock]):
        return table.texts[clock]
    return np.where(table.texts[clock] == "", "", table.texts[date] + " " + table.texts[clock])


def _rising_column(table: Table, among: Sequence[int]) -> Axis | None:
    """Bearings down the side, or a column without a name that does more than number the rows."""
    if 0 in among and kind_of(table.labels[0]) == "bearing":
        return Axis(table.column(0), table.labels[0]) if is_axis(table.numbers[:, 0]) else None
    unnamed = (table.numbers[:, column] for column in among if not table.labels[column])
    return next((Axis(values) for values in unnamed if is_axis(values) and not is_counter(values)), None)


def _detections(table: Table, times: Axis, bearings: int) -> Detections:
    levels = named_column(table, "level")
    return Detections(
        times.values if times.values.dtype == object else times.seconds()[0],
        Axis(table.numeric([bearings])[:, 0], table.labels[bearings]).degrees(),
        None if levels is None else table.numeric([levels])[:, 0],
    )
