"""Which mask value stands for which class."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from .masks import COLOUR, MAX_CLASSES, Region, format_value, parse_value

_EXAMPLE = "'background=0 highlight=1,255 shadow=2,#0000ff'"
# Regions count as different in brightness when they are this many of the image's standard deviations apart.
_DISTINCT = 0.5
_CANVAS = 0.8  # a value on more than this share of the pixels looks like a background


@dataclass(frozen=True)
class ClassMap:
    """Class names, background first, and the class of each mask value.

    `str` gives the form that is printed, stored with a model and read by `parse`.
    """

    names: tuple[str, ...]
    class_of: Mapping[int, int]

    @classmethod
    def parse(cls, text: str) -> "ClassMap":
        names: list[str] = []
        class_of: dict[int, int] = {}
        try:
            for index, entry in enumerate(text.split()):
                name, _, values = entry.partition("=")
                if name in names or not name or not values:
                    raise ValueError(f"{entry!r} needs a name of its own, then = and its values")
                names.append(name)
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
        return sorted(value for value, owner in self.class_of.items() if owner == index)

    def __str__(self) -> str:
        return " ".join(
            f"{name}={','.join(map(format_value, self.values(index)))}"
            for index, name in enumerate(self.names)
        )

    def __len__(self) -> int:
        return len(self.names)

    def apply(self, values: np.ndarray) -> np.ndarray:
        """The uint8 class map of a map of values."""
        classes = np.zeros(values.shape, np.uint8)
        for value, index in self.class_of.items():
            if index:
                classes[values == value] = index
        return classes

    def numbered_as(self, other: "ClassMap") -> "ClassMap | None":
        """These values under `other`'s class numbers, or None unless the classes are plainly the same."""
        if len(self) == len(other) == 2:
            return ClassMap(other.names, self.class_of)
        if not set(self.names) == set(other.names) == {"background", "highlight", "shadow"}:
            return None
        return ClassMap(other.names, {v: other.names.index(self.names[i]) for v, i in self.class_of.items()})


def infer_classes(paths: Sequence[Path], surveys: Sequence[dict[int, Region]]) -> ClassMap:
    """The classes of a set of masks that may mix encodings.

    The encoding with the most values sets the classes, in order of value. A value of another encoding joins
    the class whose part of the images is as bright as its own, since 255 may mean highlight or shadow.
    """
    regions = defaultdict(list)
    for survey in surveys:
        for value, region in survey.items():
            regions[value].append(region)
    pixels = {value: sum(region.pixels for region in found) for value, found in regions.items()}
    brightness = {value: float(np.median([r.brightness for r in found])) for value, found in regions.items()}

    def order(value: int) -> tuple[int, int]:
        places = [region.palette_index for region in regions[value] if region.palette_index is not None]
        return (min(places, default=256) if value >= COLOUR else -1), value

    backgrounds = _backgrounds(paths, surveys, pixels)
    _refuse_rival_palettes(paths, surveys, backgrounds)
    encodings = [sorted(values, key=order) for values in _encodings(surveys, backgrounds)]
    if not encodings:
        raise ValueError(f"{paths[0].parent}: nothing is labelled: every mask is all background")
    leading, *others = sorted(encodings, key=lambda values: (-len(values), min(values)))
    if len(leading) >= MAX_CLASSES:
        raise ValueError(f"{paths[0].parent}: the masks hold more than {MAX_CLASSES} classes between them")

    class_of = dict.fromkeys(backgrounds, 0) | {value: index for index, value in enumerate(leading, 1)}
    for values in others:
        for value in values:
            gaps = sorted((abs(brightness[value] - brightness[peer]), class_of[peer]) for peer in leading)
            taken = {class_of.get(sibling) for sibling in values}
            if gaps[0][1] in taken or (len(gaps) > 1 and gaps[1][0] - gaps[0][0] < _DISTINCT):
                path = next(path for path, survey in zip(paths, surveys, strict=True) if value in survey)
                raise ValueError(
                    f"{path}: cannot tell which of the other masks' values "
                    f"({', '.join(map(format_value, leading))}) its {format_value(value)} stands for. "
                    f"State the classes, as in --classes {_EXAMPLE}."
                )
            class_of[value] = gaps[0][1]
    return ClassMap(("background", *_names([brightness[value] for value in leading])), class_of)


def _backgrounds(
    paths: Sequence[Path], surveys: Sequence[dict[int, Region]], pixels: Mapping[int, int]
) -> set[int]:
    """Black, or else the value that fills the masks, such as the white of a drawing program's canvas."""
    commonest = max(pixels, key=pixels.__getitem__)
    canvas = commonest >= MAX_CLASSES and pixels[commonest] > _CANVAS * sum(pixels.values())
    backgrounds = {commonest if canvas or 0 not in pixels else 0}
    shares = [
        {value: r.pixels / sum(r.pixels for r in s.values()) for value, r in s.items()} for s in surveys
    ]
    usual = {value: np.median([share[value] for share in shares if value in share]) for value in pixels}
    for path, share in zip(paths, shares, strict=True):
        filling = max(share, key=share.__getitem__)
        if len(share) == 1 or filling in backgrounds:
            continue
        if share[filling] > _CANVAS and usual[filling] < 1 - _CANVAS:
            raise ValueError(
                f"{path}: the value {format_value(filling)} fills this mask as a background would, but marks "
                f"a class in others. Recolour it, or state the classes, as in --classes {_EXAMPLE}."
            )
        if (
            usual[filling] > 0.5 and not backgrounds & share.keys()
        ):  # an encoding with a background of its own
            backgrounds.add(filling)
    return backgrounds


def _refuse_rival_palettes(
    paths: Sequence[Path], surveys: Sequence[dict[int, Region]], backgrounds: set[int]
) -> None:
    """Two colours that share a palette index and never a mask may be one class, from two tools, or two."""
    together = {pair for survey in surveys for pair in itertools.product(survey, repeat=2)}
    colour_of: dict[int, int] = {}
    for path, survey in zip(paths, surveys, strict=True):
        for value, region in survey.items():
            if value < COLOUR or value in backgrounds or region.palette_index is None:
                continue
            rival = colour_of.setdefault(region.palette_index, value)
            if (rival, value) not in together:
                raise ValueError(
                    f"{path}: palette index {region.palette_index} is {format_value(value)} here, but "
                    f"{format_value(rival)} in other masks. State the classes, as in --classes {_EXAMPLE}."
                )


def _encodings(surveys: Sequence[dict[int, Region]], backgrounds: set[int]) -> list[set[int]]:
    """Foreground values in sets: those of one kind (index, 8-bit, 16-bit, colour) or found in one mask."""
    together = [survey.keys() - backgrounds for survey in surveys]
    values: set[int] = set().union(*together)
    bounds = (0, MAX_CLASSES, 256, COLOUR, 2 * COLOUR)
    together += [{v for v in values if low <= v < high} for low, high in itertools.pairwise(bounds)]
    encodings = DisjointSet(values)
    for members in together:
        for value in members:
            encodings.merge(value, min(members))
    return encodings.subsets()


def _names(brightness: Sequence[float]) -> list[str]:
    if len(brightness) == 1:
        return ["target"]
    if len(brightness) == 2 and min(brightness) < 0 < max(brightness) and np.ptp(brightness) > _DISTINCT:
        return ["highlight" if level > 0 else "shadow" for level in brightness]
    return [f"class{index}" for index in range(1, len(brightness) + 1)]
