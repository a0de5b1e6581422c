"""A table with a column of names, such as of tracks. That column's heading shows where the header is."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .layout import Layout, is_comment
from .numbers import is_number, is_word

_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt|mean|average):?", re.IGNORECASE)


@dataclass(frozen=True)
class NamedLayout(Layout):
    """A word among the cells marks no title here, so no line of data may be skipped for having one."""

    header_line: int

    def data_start(self, lines: Sequence[str]) -> int:
        below = range(self.header_line + 1, len(lines))
        data = (line for line in below if not is_comment(lines[line]) and _is_data(self.cells(lines[line])))
        return next(data, len(lines))

    def header(self, lines: Sequence[str]) -> list[list[str]]:
        return list(filter(None, map(self.aligned, map(self.cells, lines[self.header_line :]))))

    def is_prose(self, cells: Sequence[str]) -> bool:
        if len(cells) != self.width:
            return super().is_prose(cells)
        return not _is_data(cells) or _TOTAL.fullmatch(cells[0]) is not None


def _is_data(cells: Sequence[str]) -> bool:
    """A time stamp beside a mistyped number is data too, so that the fault is reported."""
    return any(map(is_number, cells)) or sum(bool(re.search(r"\d", cell)) for cell in cells) > 1


def with_names(layout: Layout, lines: Sequence[str], holds_names: Callable[[str], bool]) -> Layout:
    """The layout whose header is the first line with such a heading. Without one, `layout` itself."""
    for index, line in enumerate(lines):
        cells = layout.aligned(layout.cells(line)) or []
        if sum(map(is_word, cells)) > 2 and not any(map(is_number, cells)) and any(map(holds_names, cells)):
            numeric = [was and not holds_names(cell) for was, cell in zip(layout.numeric, cells, strict=True)]
            return NamedLayout(layout.separator, layout.columns, numeric, index)
    return layout
