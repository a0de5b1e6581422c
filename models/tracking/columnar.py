"""Tables kept as one array for each field."""

from collections.abc import Iterable
from dataclasses import fields
from typing import TypeVar

import numpy as np

Table = TypeVar("Table", bound="Columnar")


class Columnar:
    """A base for dataclasses whose fields are vectors of one length, the first of them `rows`."""

    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self: Table, which: np.ndarray | slice) -> Table:
        return type(self)(*(field[which] for field in vars(self).values()))

    def at(self: Table, rows: np.ndarray) -> Table:
        """Every other field, interpolated linearly."""
        others = list(vars(self).values())[1:]
        return type(self)(*(rows, *(np.interp(rows, self.rows, field) for field in others)))

    @classmethod
    def joined(cls: type[Table], parts: Iterable[Table]) -> Table:
        nothing = [np.zeros(0, int)] * len(fields(cls))  # type: ignore[arg-type]
        return cls(*map(np.concatenate, zip(nothing, *(vars(part).values() for part in parts), strict=True)))
