"""CSV files in which the user's names stay text."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import BinaryIO


def write_csv(file: BinaryIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """None is an empty cell."""
    csv.writer(text := io.StringIO()).writerows([header, *(map(_as_text, row) for row in rows)])
    file.write(text.getvalue().encode(errors="backslashreplace"))


def _as_text(cell: object) -> object:
    """An apostrophe stops a spreadsheet from running a name as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
