"""Records in files of named arrays: MATLAB, HDF5, NetCDF and npz."""

import contextlib
import math
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from more_itertools import ilen, longest_common_prefix

from ..errors import decoding
from ..tables.margins import MIN_SIDE
from .axis import Axis, kind_of, plainness
from .record import Record, check_size, without_margins


class Variable(NamedTuple):
    """An array of which only the header has been read."""

    shape: tuple[int, ...]
    load: Callable[[], Any]
    unit: str = ""
    dimensions: tuple[str, ...] = ()

    @property
    def sides(self) -> tuple[int, ...]:
        return tuple(side for side in self.shape if side != 1)


_PACKING = ("_FillValue", "missing_value", "scale_factor", "add_offset")
Variables = dict[str, Variable]


def _npz(path: Path, stack: contextlib.ExitStack) -> Variables:
    archive = stack.enter_context(zipfile.ZipFile(path))

    def variable(member: str) -> Variable:
        with archive.open(member) as file:
            old = np.lib.format.read_magic(file) == (1, 0)
            header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
            return Variable(header(file)[0], lambda: np.lib.format.read_array(archive.open(member)))

    return {name.removesuffix(".npy"): variable(name) for name in archive.namelist() if name.endswith(".npy")}


def _hdf5(path: Path, stack: contextlib.ExitStack, column_major: bool = False) -> Variables:
    import h5py

    variables = {}

    def visit(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset) and node.shape and not name.startswith("#"):  # MATLAB's own
            unit = node.attrs.get("units", "")
            variables[name.replace("/", ".") if column_major else name] = Variable(
                node.shape[::-1] if column_major else node.shape,
                lambda: _unpacked(node).T if column_major else _unpacked(node),
                unit.decode(errors="replace") if isinstance(unit, bytes) else str(unit),
            )

    stack.enter_context(h5py.File(path, "r")).visititems(visit)
    return variables


def _unpacked(node: Any) -> np.ndarray:
    """An HDF5 dataset's values. NetCDF's attributes for missing and packed values apply, as in its files."""
    if not (packing := {name: node.attrs[name] for name in _PACKING if name in node.attrs}):
        return node[()]
    import xarray

    return xarray.decode_cf(xarray.Dataset({"values": (range(node.ndim), node[()], packing)}))["values"].data


def _mat(path: Path, stack: contextlib.ExitStack) -> Variables:
    from scipy.io import matlab
    from scipy.sparse import issparse

    if matlab.matfile_version(path)[0] == 2:  # -v7.3
        return _hdf5(path, stack, column_major=True)

    def load(name: str) -> Any:
        value = matlab.loadmat(path, variable_names=[name], simplify_cells=True)[name]
        return value.toarray() if issparse(value) else value

    def fields(name: str, value: Any) -> Iterator[tuple[str, Variable]]:
        if isinstance(value, dict):
            for key, inner in value.items():
                yield from fields(f"{name}.{key}", inner)
        elif isinstance(value, np.ndarray):
            yield name, Variable(value.shape, lambda: value)

    variables: Variables = {}
    for name, shape, kind in matlab.whosmat(path):
        variables |= (
            fields(name, load(name)) if kind == "struct" else {name: Variable(shape, partial(load, name))}
        )
    return variables


def _netcdf(path: Path, stack: contextlib.ExitStack) -> Variables:
    import xarray

    def variable(array: Any) -> Variable:
        dimensions = tuple(name for name, side in array.sizes.items() if side != 1)
        return Variable(array.shape, array.to_numpy, str(array.attrs.get("units", "")), dimensions)

    dataset = stack.enter_context(xarray.open_dataset(path, decode_timedelta=False))
    return {str(name): variable(array) for name, array in dataset.variables.items()}


FORMATS: dict[str, tuple[str, Callable[[Path, contextlib.ExitStack], Variables]]] = {
    ".npz": ("npz file", _npz),
    ".mat": ("MATLAB file", _mat),
    ".h5": ("HDF5 file", _hdf5),
    ".hdf5": ("HDF5 file", _hdf5),
    ".nc": ("NetCDF file", _netcdf),
}


def read_variables(path: Path, variable: str | None) -> Record:
    """The file's only matrix, or the one named, with the vectors that are named for time and bearing."""
    kind, reader = FORMATS[path.suffix.lower()]
    with contextlib.ExitStack() as stack:
        with decoding(kind):
            variables = reader(path, stack)
        name = _chosen(variables, variable)
        check_size(math.prod(variables[name].shape))
        with decoding(kind):
            values, (rows, columns) = variables[name].load(), _axes(name, variables)
    return (Record.of if rows and columns else without_margins)(values, rows, columns)


def _chosen(variables: Mapping[str, Variable], name: str | None) -> str:
    matrices = [key for key, each in variables.items() if sum(side >= MIN_SIDE for side in each.shape) >= 2]
    if not matrices:
        raise ValueError(f"none of its variables ({', '.join(variables)}) is a record")
    if name not in matrices and (name or len(matrices) > 1):
        raise ValueError(f"choose its matrix with --variable: {', '.join(matrices)}")
    return name or matrices[0]


def _axes(matrix_name: str, variables: Mapping[str, Variable]) -> list[Axis | None]:
    """A vector lies along the side that shares its dimension, or else its length. Time goes down a square.

    Of several, that in the group or struct nearest to the matrix is taken, and then the most plainly named.
    """
    matrix, paths = variables[matrix_name], {name: re.split("[./]", name) for name in variables}
    nearness = {name: ilen(longest_common_prefix([path, paths[matrix_name]])) for name, path in paths.items()}
    axes: list[Axis | None] = [None, None]
    for kind, sides in (("time", (0, 1)), ("bearing", (1, 0))):
        fitting = [
            ((nearness[name], plainness(label)), label, side, vector)
            for name, vector in variables.items()
            if kind_of(label := f"{paths[name][-1]} {vector.unit}") == kind
            for side in sides
            if axes[side] is None and vector.sides == matrix.sides[side : side + 1] != ()
            if vector.dimensions == matrix.dimensions[side : side + 1]
        ]
        if fitting:
            _, label, side, vector = max(fitting, key=lambda each: each[0])
            values = np.ravel(vector.load())
            axes[side] = Axis(values.astype(str) if values.dtype.kind in "SO" else values, label)
    return axes
