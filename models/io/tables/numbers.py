"""How a table writes its numbers: 1,234.5 or 1.234,5."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

LOST = frozenset({"", "-", "--", "na", "nan", "-nan", "n/a", "null", "none"}) | {
    "#n/a", "#num!", "#name?", "#div/0!", "#value!", "#ref!", "#nv", "#zahl!", "#wert!"  # -inf becomes #NAME?
}  # fmt: skip


def _pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:([{grouping}' ])\d{{3}})+"
    number = rf"(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[-+]?\d+)?"
    return re.compile(rf"[-+]?(?:{number}|inf|infinity)", re.IGNORECASE | re.ASCII)


_BY_DECIMAL = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _BY_DECIMAL.values())


def is_word(cell: str) -> bool:
    return cell.lower() not in LOST and not is_number(cell)


class Notation(NamedTuple):
    decimal: str = "."
    thousands: str | None = None

    def reads(self, cell: str) -> bool:
        match = _BY_DECIMAL[self.decimal].fullmatch(cell)
        return cell.lower() in LOST or (match is not None and match[1] in (None, self.thousands))


def notation_of(columns: Iterable[Sequence[str]]) -> Notation:
    """The notation that most of these columns' cells are in."""
    numbers = [set(filter(is_number, column)) for column in columns]
    cells = set().union(*numbers)
    fits = {
        mark: sum(bool(pattern.fullmatch(cell)) for cell in cells) for mark, pattern in _BY_DECIMAL.items()
    }
    decimal = max(fits, key=fits.__getitem__)
    if min(fits.values()) == len(cells) and (marks := set("".join(cells)) & set(".,")):
        decimal = _decimal_mark(numbers, min(marks))
    matches = filter(None, map(_BY_DECIMAL[decimal].fullmatch, sorted(cells)))
    return Notation(decimal, next((match[1] for match in matches if match[1]), None))


def _decimal_mark(columns: Sequence[set[str]], mark: str) -> str:
    """Where three digits follow every mark, 1.392 may be a little over one, or over a thousand."""
    marked = [sorted(cell for cell in column if mark in cell) for column in columns]
    mixed = [cells for cells, column in zip(marked, columns, strict=True) if 0 < len(cells) < len(column)]
    if not mixed:
        return mark
    # A program that writes 466 for 466.000 does not write 1.100 for 1.1.
    if any(cell.endswith("0") for cells in mixed for cell in cells):
        return "," if mark == "." else "."
    raise ValueError(
        f"cannot tell whether the {mark!r} in {mixed[0][0]} marks decimals or thousands: "
        "save the numbers without thousands separators, or all with decimals"
    )
