"""Records from the files that people save them in."""

import contextlib
import csv
import math
import tokenize
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..data import pictures
from .colours import check_colormap, picture_values
from .margins import without_margins
from .record import MIN_SIDE, as_record, check_size
from .tables import read_table

_TEXT = (".csv", ".tsv", ".txt", ".dat")
SUFFIXES = pictures.SUFFIXES | {".npy", ".mat", *_TEXT}


def read_record(path: str | Path, *, colormap: str | None = None, variable: str | None = None) -> np.ndarray:
    """The 2-D array in a picture, `.npy`, `.mat` or text file. Any fault is a ValueError that names the file.

    Args:
        colormap: the Matplotlib colour map that a picture was drawn with, or "brightness".
        variable: the record's name in a `.mat` file that holds several matrices.
    """
    check_colormap(colormap)
    path = Path(path)
    try:
        return _read(path, colormap, variable)
    except (ValueError, OSError, csv.Error) as error:
        reason = getattr(error, "strerror", None) or str(error).removeprefix(f"{path}: ")
        raise ValueError(f"{path}: {reason}") from error


def _read(path: Path, colormap: str | None, variable: str | None) -> np.ndarray:
    suffix = path.suffix.lower()
    if not path.stat().st_size:
        raise ValueError("the file is empty")
    if suffix not in SUFFIXES:
        raise ValueError(f"a record's name must end in one of {' '.join(sorted(SUFFIXES))}")
    if suffix in pictures.SUFFIXES:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow warns of large pictures, and of damage before it raises
            _check_header(path)
            return as_record(picture_values(pictures.open_picture(path), colormap))
    if suffix == ".mat":
        table = _read_mat(path, variable)
    else:
        table = _read_npy(path) if suffix == ".npy" else read_table(path)
    if table.dtype == np.uint8 and table.shape[2:] in ((3,), (4,)):
        return as_record(picture_values(Image.fromarray(table), colormap))
    return without_margins(as_record(table), str(path))


def _check_header(path: Path) -> None:
    """Refuse a picture before it is decoded. Damage is left for the decoder to report."""
    with contextlib.suppress(OSError, SyntaxError, TypeError):
        try:
            with Image.open(path) as picture:
                check_size(picture.width * picture.height)
                if picture.format == "TIFF" and getattr(picture, "n_frames", 1) > 1:
                    raise ValueError("it has several pages: save one record to a file")
        except Image.DecompressionBombError:
            check_size(math.inf)


def _read_npy(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, "r")
    except (ValueError, EOFError, SyntaxError, tokenize.TokenError) as error:
        raise ValueError(f"not a readable array of numbers ({error})") from error


def _read_mat(path: Path, variable: str | None) -> np.ndarray:
    from scipy.io import matlab
    from scipy.sparse import issparse

    def guarded(read: Callable[..., Any], **options: Any) -> Any:
        try:
            return read(path, **options)
        except NotImplementedError as error:
            raise ValueError("MATLAB's -v7.3 format is not read: save it with -v7") from error
        except Exception as error:  # SciPy reports damage with a dozen kinds of exception
            raise ValueError(f"not a readable MATLAB file ({error})") from error

    shapes = {name: shape for name, shape, _ in guarded(matlab.whosmat)}
    matrices = [name for name, shape in shapes.items() if sum(side >= MIN_SIDE for side in shape) >= 2]
    if not matrices:
        raise ValueError(f"none of its variables ({', '.join(shapes)}) is a record")
    if variable not in matrices and (variable or len(matrices) > 1):
        raise ValueError(f"choose its matrix with --variable: {', '.join(matrices)}")
    name = variable or matrices[0]
    check_size(math.prod(shapes[name]))
    matrix = guarded(matlab.loadmat, variable_names=[name])[name]
    return matrix.toarray() if issparse(matrix) else matrix
