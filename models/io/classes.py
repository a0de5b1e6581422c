"""Which mask value stands for which class."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from .masks import COLOUR, format_value, parse_value, unpack, value_bands, write_png
from .rasters import Raster, open_raster

MAX_CLASSES = 32
IGNORE = 255  # in a class map: unlabelled, or no data
_IGNORE_NAME = "ignore"
_EXAMPLE = "'background=0 sunken ship=1,#ff0000 ignore=255'"


@dataclass(frozen=True)
class ClassMap:
    """Class names, background first, and each mask value's class, or IGNORE.

    `str` gives the form that is printed, stored with a model and read by `parse`.
    """

    names: tuple[str, ...]
    class_of: Mapping[int, int]

    @classmethod
    def parse(cls, text: str) -> "ClassMap":
        names: list[str] = []
        class_of: dict[int, int] = {}
        # Values end at a space, so a name is whatever lies between them and the next "=".
        *entries, rest = re.split(r"= ?(\S*)", re.sub(" ?, ?", ",", " ".join(text.split())))
        try:
            if rest:
                raise ValueError(f"{rest.strip()!r} needs = and its values")
            for name, values in zip(map(str.strip, entries[::2]), entries[1::2], strict=True):
                if name in names or not name or not values:
                    raise ValueError(f"{f'{name}={values}'!r} needs a name of its own, then = and its values")
                index = IGNORE if name == _IGNORE_NAME else len(names)
                names += [name] * (name != _IGNORE_NAME)
                for value in map(parse_value, values.split(",")):
                    if class_of.setdefault(value, index) != index:
                        raise ValueError(f"{format_value(value)} is in two classes")
            if not 2 <= len(names) <= MAX_CLASSES:
                raise ValueError(f"there must be 2 to {MAX_CLASSES} classes")
        except ValueError as error:
            raise ValueError(
                f"cannot read the classes {text!r}: {error}. Write them as {_EXAMPLE}."
            ) from None
        return cls(tuple(names), class_of)

    def values(self, index: int) -> list[int]:
        """A class's values. The first is the one that is written."""
        return [value for value, owner in self.class_of.items() if owner == index]

    def __str__(self) -> str:
        entries = [*enumerate(self.names), (IGNORE, _IGNORE_NAME)]
        return " ".join(
            f"{name}={','.join(map(format_value, values))}"
            for index, name in entries
            if (values := self.values(index))
        )

    def __len__(self) -> int:
        return len(self.names)

    def read(self, path: Path) -> np.ndarray:
        """The uint8 class map in a mask file."""
        mask = open_raster(path)
        labels = np.zeros(mask.shape, np.uint8)
        for band, values in value_bands(mask):
            for value, index in self.class_of.items():
                if index:
                    labels[band][values == value] = index
        return labels

    def write(self, labels: np.ndarray, file: BinaryIO) -> None:
        """A PNG in these values. IGNORE is written as the background, unless it has a value of its own."""
        used = [self.values(index) or self.values(0) for index in (*range(len(self)), IGNORE)]
        values = np.array([listed[0] for listed in used])
        palette = unpack(values).clip(max=255) if values.max() >= COLOUR else None
        entries = values if palette is None else np.arange(len(values))
        entries = entries.astype(np.min_scalar_type(entries.max()))
        bands = (entries.take(labels[band], mode="clip") for band in Raster.of(labels).bands())
        write_png(file, labels.shape, bands, palette)
