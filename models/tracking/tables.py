"""Records saved as delimited text."""

import csv
import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from statistics import mode

import numpy as np

from .record import MIN_SIDE, check_size

_SEPARATORS = ("\t", ";", "|", ",", " ")  # commas come late, since they may be decimal commas
_LOST = {"", "-", "na", "n/a", "#n/a", "#num!", "#name?", "null", "none"}  # Excel shows -inf as #NAME?
_SAMPLE_LINES = 100
_LONGEST_LINE = 2**23


def read_table(path: Path) -> np.ndarray:
    """The numbers, without the titles and header above them or the columns of text beside them."""
    try:
        return _parse(path)
    except UnicodeDecodeError as error:
        raise ValueError("not UTF-8 text: save it as UTF-8") from error


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), 1):
            is_comment = line.startswith(("#", "%")) and not line.startswith(("#N/A", "#NUM!", "#NAME?"))
            if line.strip(" \n") and not is_comment:
                yield number, line.rstrip("\n").replace("−", "-")


def _cells(line: str, separator: str) -> list[str]:
    if '"' in line:
        cells = next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True))
        return [cell.replace(",", ".") for cell in cells]
    if separator != ",":
        line = line.replace(",", ".")
    return line.split() if separator == " " else line.split(separator)


def _number(cell: str) -> float | None:
    try:
        return float(cell)
    except ValueError:
        return math.nan if cell.strip().lower() in _LOST else None


def _is_value(number: float | None) -> bool:
    return number is not None and not math.isnan(number)


def _separator(lines: list[str]) -> str:
    """The first that splits a line into numbers. Early lines are passed over, as they may be titles."""
    probes = lines[len(lines) // 2 :: 10]
    for separator in _SEPARATORS:
        if any(
            sum(_number(cell) is not None for cell in _cells(line, separator)) >= MIN_SIDE for line in probes
        ):
            return separator
    raise ValueError(f"not a table with at least {MIN_SIDE} columns of numbers")


def _layout(sample: dict[int, str], separator: str) -> tuple[int, int, slice]:
    """The number of the first line of data, the cells in a line, and those of them that hold the record."""
    rows = {number: [_number(cell) for cell in _cells(line, separator)] for number, line in sample.items()}
    width = mode(map(len, reversed(rows.values())))
    rows = {number: row for number, row in rows.items() if len(row) == width}
    body = list(rows.values())[len(rows) // 2 :]
    numeric = [2 * column.count(None) < len(body) for column in zip(*body, strict=True)]
    if not any(_cells(sample[number], separator)[-1].strip() for number in list(rows)[-len(body) :]):
        numeric[-1] = False  # each line ends in a separator
    if sum(numeric) < MIN_SIDE:
        raise ValueError(f"not a table with at least {MIN_SIDE} columns of numbers")
    columns = slice(numeric.index(True), width - numeric[::-1].index(True))

    # Spreadsheets pad titles and blank lines to the table's width, so only a header marks their end.
    first = min(rows)
    for number, row in rows.items():
        words, values = row[columns].count(None), sum(map(_is_value, row[columns]))
        # A header is mostly words, or is bearings after the names of the time columns.
        if words and (words >= values or None in row[columns][:3]):
            first = number + 1
        if 2 * values > width:
            break
    return first, width, columns


def _parse(path: Path) -> np.ndarray:
    sample = dict(itertools.islice(_lines(path), _SAMPLE_LINES))
    separator = _separator(list(sample.values()))
    first, width, columns = _layout(sample, separator)
    height = 0
    for number, _ in _lines(path):
        height += number >= first
        check_size(height * (columns.stop - columns.start))

    table = np.empty((height, columns.stop - columns.start))
    lines = itertools.dropwhile(lambda item: item[0] < first, _lines(path))
    for row, (number, line) in zip(table, lines, strict=True):
        cells = _cells(line, separator)
        if len(cells) != width:
            raise ValueError(f"line {number} has {len(cells)} cells, and the others have {width}")
        try:
            row[:] = cells[columns]
        except ValueError:
            numbers = [_number(cell) for cell in cells[columns]]
            if None in numbers:
                cell = cells[columns][numbers.index(None)]
                raise ValueError(f"line {number} holds {cell[:40]!r}, which is not a number") from None
            row[:] = numbers
    return table
