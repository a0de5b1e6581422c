"""A table's cells, parsed by pandas a block at a time."""

import io
import itertools
import unicodedata
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from more_itertools import constrained_batches

from ..text import open_text
from .layout import Layout, is_comment, split
from .named import with_names
from .numbers import LOST, Notation, notation_of

_LONGEST_LINE = 1 << 23
_BLOCK_CHARACTERS = 1 << 22
_HEAD_LINES = 2000
_FOOTER_LINES = 100
_NOTATION_CELLS = 10_000
_TYPOGRAPHY = str.maketrans("−’º", "-'°")
_NA_VALUES = {spell(word) for word in LOST for spell in (str.lower, str.upper, str.title)}

Line = tuple[int, str]  # its number, from 1, and its text


@dataclass(frozen=True)
class Table:
    """
    Attributes:
        names: each column's cell in the header, or "".
        labels: the same with what stands under it, such as a unit.
        numbers: (rows, columns), with NaN for lost data and for text.
        texts: the columns of text, by index.
        faults: for each column that is not all numbers, its first such cell.
    """

    names: Sequence[str]
    labels: Sequence[str]
    numbers: np.ndarray
    texts: dict[int, np.ndarray] = field(default_factory=dict)
    faults: dict[int, str] = field(default_factory=dict)

    def numeric(self, columns: Sequence[int]) -> np.ndarray:
        """These columns, which must hold numbers. Neighbours come as a view."""
        if faulty := [column for column in columns if column in self.faults]:
            raise ValueError(self.faults[faulty[0]])
        neighbours = columns[-1] - columns[0] == len(columns) - 1
        return self.numbers[:, slice(columns[0], columns[-1] + 1) if neighbours else columns]

    def column(self, index: int) -> np.ndarray:
        return self.texts[index] if index in self.texts else self.numeric([index])[:, 0]


def read_table(
    path: Path, check_size: Callable[[int], None], holds_names: Callable[[str], bool] | None = None
) -> Table:
    """The table in a text file, without the titles above it and the remarks below it.

    A column is read as text, whatever it holds, if `holds_names` is true of its cell in the header.
    """
    head = next(_blocks(itertools.islice(_lines(path), _HEAD_LINES), 2 * _LONGEST_LINE), ())
    texts = [text for _, text in head]
    layout = Layout.of(texts)
    if holds_names:
        layout = with_names(layout, texts, holds_names)
    start = layout.data_start(texts)
    if start == len(head):
        raise ValueError("not a table of numbers")

    def body() -> Iterator[Line]:
        return (line for line in itertools.islice(_lines(path), start, None) if not is_comment(line[1]))

    height, tail = 0, deque[str](maxlen=_FOOTER_LINES)
    for height, (_, text) in enumerate(body(), 1):
        check_size(height * max(1, layout.width - 2))  # an index and a time are no cells of a record
        tail.append(text)
    while height > 1 and tail and (not any(cells := layout.cells(tail.pop())) or layout.is_prose(cells)):
        height -= 1

    notation = _notation(layout, itertools.islice(body(), height))
    header = layout.header(texts[:start]) or [[""] * layout.width]
    labels = [" ".join(cells).strip() for cells in zip(*header, strict=True)]
    table = Table(header[0], labels, np.full((height, layout.width), np.nan))
    top = 0
    for block in _blocks(itertools.islice(body(), height), _BLOCK_CHARACTERS):
        _parse(block, layout, notation, table, top)
        top += len(block)
    return table


def _lines(path: Path) -> Iterator[Line]:
    with open_text(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), 1):
            if len(line) == _LONGEST_LINE:
                raise ValueError(f"line {number} is longer than the limit of {_LONGEST_LINE:,} characters")
            if not line.isascii():
                line = unicodedata.normalize("NFKC", line.translate(_TYPOGRAPHY))
            if line.strip(" \n\x1a"):  # DOS ends a file with Ctrl-Z
                yield number, line.rstrip("\n")


def _blocks(lines: Iterator[Line], characters: int) -> Iterator[Sequence[Line]]:
    return constrained_batches(lines, characters, get_len=lambda line: len(line[1]), strict=False)


def _notation(layout: Layout, body: Iterator[Line]) -> Notation:
    """From the first lines that have any mark in a number, however late they come."""
    marks = set(".,' \"") - {layout.separator}
    marked = (layout.cells(text) for _, text in body if any(mark in text for mark in marks))
    rows = itertools.islice(marked, max(4, _NOTATION_CELLS // layout.width))
    columns = zip(
        *(row for row in rows if len(row) == layout.width), *zip(*layout.columns, strict=True), strict=True
    )
    return notation_of(itertools.compress(columns, layout.numeric))


def _parse(block: Sequence[Line], layout: Layout, notation: Notation, table: Table, top: int) -> None:
    """Fills in `table` from row `top`."""
    separator = layout.separator
    for number, text in block:
        plain = separator != " " and '"' not in text
        count = text.count(separator) + 1 if plain else len(split(text, separator))
        if count != layout.width:
            raise ValueError(f"line {number} has {count} cells, and the others have {layout.width}")
    words = [column for column, numeric in enumerate(layout.numeric) if not numeric]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.ParserWarning)
        frame = pd.read_csv(
            io.StringIO("\n".join(text for _, text in block)),
            sep=r"\s+" if separator == " " else separator,
            names=range(layout.width),
            index_col=False,
            dtype=dict.fromkeys(words, str),
            na_values=_NA_VALUES,
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
            **notation._asdict(),
        )
    if len(frame) != len(block):
        raise ValueError(f"a quotation mark after line {block[0][0]} is not closed on its line")
    rows = slice(top, top + len(block))
    for column in words:
        if column not in table.texts:
            table.texts[column] = np.full(len(table.numbers), "", object)
        table.texts[column][rows] = frame[column].fillna("").str.strip()
    numbers = frame.select_dtypes("number")
    table.numbers[rows, numbers.columns] = numbers.to_numpy(float)
    for column in set(frame.columns) - set(numbers.columns) - table.faults.keys():
        cells = list(frame[column].fillna("").astype(str))
        row = next((row for row, cell in enumerate(cells) if not notation.reads(cell.strip())), 0)
        table.faults[column] = f"line {block[row][0]} holds {cells[row][:40]!r}, which is not a number"
