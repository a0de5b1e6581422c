"""The one call from a file to a record."""

from pathlib import Path

import numpy as np

from .. import rasters
from ..errors import decoding, naming
from .colours import check_colormap, picture_values
from .detections import Detections
from .record import Record, check_size, without_margins
from .variables import FORMATS, read_variables

_TEXT = (".csv", ".tsv", ".txt", ".dat")
SUFFIXES = rasters.SUFFIXES | {".npy", *FORMATS, *_TEXT}


def read_record(
    path: str | Path, *, colormap: str | None = None, variable: str | None = None
) -> Record | Detections:
    """The 2-D array in a file, with the axes that the file states, or its list of detections.

    Any fault is a ValueError that names the file.

    Args:
        colormap: the Matplotlib colour map that a picture was drawn with, or "brightness".
        variable: the record's name in a file that holds several matrices.
    """
    check_colormap(colormap)
    path = Path(path)
    suffix = path.suffix.lower()
    with naming(path):
        if not path.stat().st_size:
            raise ValueError("the file is empty")
        if suffix in rasters.SUFFIXES:
            return Record.of(picture_values(rasters.open_raster(path, check_size), colormap))
        if suffix in FORMATS:
            return read_variables(path, variable)
        if suffix in _TEXT:
            from ..tables.reading import read_table  # pandas takes long to import
            from .columns import from_table

            return from_table(read_table(path, check_size))
        if suffix != ".npy":
            raise ValueError(f"a record's name must end in one of {' '.join(sorted(SUFFIXES))}")
        with decoding("array of numbers"):
            array = np.lib.format.open_memmap(path, "r")
        if array.dtype == np.uint8 and array.shape[2:] in ((3,), (4,)):
            check_size(array[..., 0].size)
            return Record.of(picture_values(rasters.Raster.of(array), colormap))
        return without_margins(array)
