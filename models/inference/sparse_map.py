"""An image that is mostly zero, kept without its zeros."""

from collections import defaultdict

import numpy as np

from ..io.rasters import Window


class SparseMap:
    """A uint8 map that is written in windows that do not overlap, and read in bands of whole rows."""

    def __init__(self) -> None:
        self._pieces: dict[int, list[tuple[int, bytes]]] = defaultdict(list)  # by row: first column, values

    def __setitem__(self, window: Window, values: np.ndarray) -> None:
        top, left = (side.start for side in window)
        for row in np.flatnonzero(values.any(axis=1)).tolist():
            piece = values[row].tobytes().lstrip(b"\0")
            self._pieces[top + row].append((left + values.shape[1] - len(piece), piece.rstrip(b"\0")))

    def __getitem__(self, band: Window) -> np.ndarray:
        rows, columns = band
        values = np.zeros((rows.stop - rows.start, columns.stop), np.uint8)
        for row, line in enumerate(values, rows.start):
            for left, piece in self._pieces.get(row, ()):
                line[left : left + len(piece)] = np.frombuffer(piece, np.uint8)
        return values
