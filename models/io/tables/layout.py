"""Where in a text file the table lies: its separator, its header, and its first and last line."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .margins import is_axis, is_counter
from .numbers import is_number, is_word

SEPARATORS = ("\t", ";", "|", ",", " ")  # commas come late, since they may be decimal commas
_PROBES = 16  # lines that are looked at cell by cell
_HEADER_ROWS = 4
_COMMENT = re.compile(r"\s*(#(?!N/A|NV\b|[A-Z/0]+[!?])|%)[#%]*")  # not a spreadsheet's #NUM!


def is_comment(line: str) -> bool:
    return _COMMENT.match(line) is not None


def split(line: str, separator: str) -> list[str]:
    if '"' not in line:
        return line.split(None if separator == " " else separator)
    try:
        return next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise ValueError(f"not a table ({error})") from error


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in split(line, separator)]


def _has_digit(cell: str) -> bool:
    return any(map(str.isdigit, cell))


def _values(cells: Sequence[str]) -> np.ndarray:
    plain = (cell.replace(",", ".") for cell in cells if is_number(cell))
    return np.array([float(cell) for cell in plain if cell.count(".") < 2 and not set(cell) & set("' ")])


@dataclass(frozen=True)
class Layout:
    """`columns` holds each column's cells in some lines of data, and `numeric` says which are numbers."""

    separator: str
    columns: Sequence[Sequence[str]]
    numeric: Sequence[bool]

    @classmethod
    def of(cls, lines: Sequence[str]) -> "Layout":
        """The layout in which most of the numbers in `lines` lie."""
        lines = [line for line in lines if not is_comment(line) and re.search(r"\d", line)]
        probes = lines[:: -(len(lines) // _PROBES + 1)][::-1]
        numbers: dict[str, Counter[int]] = {separator: Counter() for separator in SEPARATORS}
        for separator, line in itertools.product(SEPARATORS, probes):
            if len(cells := _cells(line, separator)) > 1:
                numbers[separator][len(cells)] += sum(map(is_number, cells))
        most = max(by_width.total() for by_width in numbers.values())
        if not most:
            raise ValueError("not a table of numbers")
        separator = next(each for each in SEPARATORS if 2 * numbers[each].total() >= most)
        width = numbers[separator].most_common(1)[0][0]
        rows = [cells for line in probes if len(cells := _cells(line, separator)) == width]
        columns = list(zip(*rows[len(rows) // 2 :], strict=True))  # early lines may be titles
        return cls(separator, columns, [2 * sum(map(is_word, cells)) <= len(cells) for cells in columns])

    @property
    def width(self) -> int:
        return len(self.numeric)

    def cells(self, line: str) -> list[str]:
        comment = _COMMENT.match(line)
        return _cells(line[comment.end() :] if comment else line, self.separator)

    def data_start(self, lines: Sequence[str]) -> int:
        """The index of the line after the last title or header. Rows of lost data count as data."""
        start, after_title = 0, False
        for index, line in enumerate(lines):
            cells = self.cells(line)
            values, filled = _values(cells), sum(map(bool, cells))
            stub = len(cells) != self.width and 2 * len(values) < self.width
            # A spreadsheet pads a title, and the empty line under it, to the table's width.
            padding = after_title and not filled
            if is_comment(line) or stub or padding or self.is_prose(cells) or is_axis(values[1:]):
                start, after_title = index + 1, len(cells) == self.width and 2 * filled < self.width
            elif 2 * len(values) >= sum(self.numeric):
                break
        return start

    def is_prose(self, cells: Sequence[str]) -> bool:
        """Whether a line is a title, a header of words, a row of totals or a closing remark."""
        if len(cells) != self.width:
            return any(map(is_word, cells)) and 2 * sum(map(is_number, cells)) < self.width - 1
        if is_word(cells[0]) and not _has_digit(cells[0]) and _has_digit(self.columns[0][0]):
            return True
        expected = list(itertools.compress(cells, self.numeric))
        return sum(map(is_word, expected)) >= max(1, sum(map(is_number, expected)))

    def header(self, lines: Sequence[str]) -> list[list[str]]:
        """Among the lines above the data: the columns' names, then the rows under them, such as units."""
        rows = list(filter(None, map(self.aligned, map(self.cells, lines[-_HEADER_ROWS:]))))

        def rank(index: int) -> tuple[int, bool, int]:
            values = _values(rows[index])
            return len(set(rows[index][1:]) - {""}), not (len(values) and is_counter(values)), index

        best = max(range(len(rows)), key=rank, default=None)
        return [] if best is None or 2 * rank(best)[0] < self.width - 1 else rows[best:]

    def aligned(self, cells: list[str]) -> list[str] | None:
        """A header may lack the corner's cell, or the separator that ends each line of data."""
        if len(cells) == self.width:
            return cells
        while cells and not cells[-1]:
            cells = cells[:-1]
        trailing = [""] * (not any(self.columns[-1]))
        return (
            ([""] * 2 + cells + trailing)[-self.width :]
            if abs(len(cells + trailing) - self.width) < 3
            else None
        )
