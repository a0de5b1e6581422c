"""The classes of a set of masks, where the masks leave no doubt of them."""

import itertools
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from ..io.classes import IGNORE, MAX_CLASSES, ClassMap
from ..io.masks import COLOUR, format_value
from .regions import Region, Surveys, find_strays

_VOID = 255  # as a value or as a palette index, in PASCAL VOC's convention
_CANVAS = 0.8  # a value on more than this share of the pixels looks like a background


def classes_of(
    surveys: Surveys,
    stated: ClassMap | None,
    other_values: bool = False,
    rename: Callable[[ClassMap], ClassMap] = lambda inferred: inferred,
) -> ClassMap:
    """The `stated` classes, checked against the masks, or else inferred ones, which `rename` may name.

    With `other_values`, masks of a single class may mark it otherwise than `stated` does.
    """
    strays = find_strays(surveys)
    plain = {
        path: {value: region for value, region in survey.items() if value not in strays}
        for path, survey in surveys.items()
    }
    classes = stated or rename(_infer(plain))
    unknown = (
        (path, value) for path, survey in plain.items() for value in survey if value not in classes.class_of
    )
    if first := next(unknown, None):
        if not (other_values and len(classes) == len(found := _infer(plain)) == 2):
            raise ValueError(
                f"{first[0]}: the value {format_value(first[1])} is in none of the classes '{classes}': "
                "give these masks' values with --classes"
            )
        classes = ClassMap(classes.names, found.class_of)
    extra = {
        value: classes.class_of.get(near, 0)
        for value, near in strays.items()
        if value not in classes.class_of
    }
    return ClassMap(classes.names, {**classes.class_of, **extra})


def _numbered(background: int, classes: Sequence[Iterable[int]], void: Iterable[int]) -> ClassMap:
    names = ["target"] if len(classes) == 1 else [f"class{index + 1}" for index in range(len(classes))]
    class_of = {value: index for index, values in enumerate([[background], *classes]) for value in values}
    return ClassMap(("background", *names), class_of | dict.fromkeys(void, IGNORE))


def _choose(path: Path, doubt: str, readings: Mapping[str, ClassMap]) -> ValueError:
    options = "; or ".join(
        f"--classes {shlex.quote(str(classes))} {when}" for when, classes in readings.items()
    )
    return ValueError(f"{path}: {doubt}. Give {options}")


def _infer(surveys: Surveys) -> ClassMap:
    pixels, places = Counter[int](), dict[int, int | None]()
    for survey in surveys.values():
        pixels.update({value: region.pixels for value, region in survey.items()})
        places |= {value: region.palette_index for value, region in survey.items() if value >= COLOUR}
    # Black, or else the value that fills the masks, such as the white of a drawing program's canvas.
    commonest, most = pixels.most_common(1)[0]
    void = {value for survey in surveys.values() for value in _void_in(survey)}
    canvas = commonest >= MAX_CLASSES and most > _CANVAS * pixels.total() and commonest not in void
    background = 0 if 0 in pixels and not canvas else max(pixels.keys() - void, key=pixels.__getitem__)
    values = sorted(pixels.keys() - void - {background}, key=lambda value: (places.get(value) or 0, value))
    first = next(iter(surveys))
    if void and 0 not in pixels:
        indices = [[value] for value in sorted([background, *values])]
        readings = {"if it is the background": _numbered(min(void), indices, ())}
        if values:
            readings["if it is unlabelled"] = _numbered(indices[0][0], indices[1:], void)
        raise _choose(first, f"no mask holds 0, so {format_value(min(void))} may be the background", readings)
    if not values:
        raise ValueError(f"{first.parent}: nothing is labelled: every mask is all background")
    if len(values) >= MAX_CLASSES:
        raise ValueError(f"{first.parent}: the masks hold more than {MAX_CLASSES} classes between them")
    classes = _numbered(background, [[value] for value in values], void)
    _refuse_other_backgrounds(surveys, classes)
    _refuse_rival_palettes(surveys, classes)

    leading, *others = _encodings(surveys, values)
    if others:
        path = next(path for path, survey in surveys.items() if others[0][0] in survey)
        merged = [
            [value for value in alike if value is not None]
            for alike in itertools.zip_longest(leading, *others)
        ]
        readings = {"if they mark the same classes, in this order": _numbered(background, merged, void)}
        if others == [[_VOID]]:
            readings["if 255 is unlabelled"] = _numbered(background, [[value] for value in leading], [_VOID])
        these, those = (", ".join(map(format_value, each)) for each in (others[0], leading))
        doubt = f"this mask holds {these} where others hold {those}, and no mask shows how they relate"
        raise _choose(path, doubt, readings | {"if each is a class": classes})
    return classes


def _void_in(survey: Mapping[int, Region]) -> list[int]:
    """255 is unlabelled where it lies beside small class indices."""
    index = {v: r.palette_index if v >= COLOUR and r.palette_index else v for v, r in survey.items()}
    others = [each for each in index.values() if each != _VOID]
    return (
        [value for value in survey if index[value] == _VOID]
        if 0 < max(others, default=0) < MAX_CLASSES
        else []
    )


def _refuse_other_backgrounds(surveys: Surveys, classes: ClassMap) -> None:
    shares = {
        path: {
            value: region.pixels / sum(r.pixels for r in survey.values()) for value, region in survey.items()
        }
        for path, survey in surveys.items()
    }
    usual = {
        value: np.median([s[value] for s in shares.values() if value in s] or 0) for value in classes.class_of
    }
    for path, share in shares.items():
        filling = max(share, key=share.__getitem__, default=0)
        if len(share) < 2 or share[filling] <= _CANVAS or classes.class_of[filling] in (0, IGNORE):
            continue
        if usual[filling] < 1 - _CANVAS or (filling in (0, 255) and classes.values(0)[0] not in share):
            doubt = (
                f"the value {format_value(filling)} fills this mask as a background would, unlike in others"
            )
            raise _choose(path, doubt, {"if it is a class, or recolour the mask": classes})


def _refuse_rival_palettes(surveys: Surveys, classes: ClassMap) -> None:
    """Two colours that share a palette index and never a mask may be one class, from two tools, or two."""
    together = {pair for survey in surveys.values() for pair in itertools.product(survey, repeat=2)}
    colour_of: dict[int, int] = {}
    for path, survey in surveys.items():
        for value, region in survey.items():
            if value < COLOUR or not classes.class_of[value] or region.palette_index is None:
                continue
            rival = colour_of.setdefault(region.palette_index, value)
            if (rival, value) not in together:
                doubt = (
                    f"palette index {region.palette_index} is {format_value(value)} here, "
                    f"but {format_value(rival)} in other masks"
                )
                raise _choose(
                    path, doubt, {"if each is a class, or list a class's colours together": classes}
                )


def _encodings(surveys: Surveys, values: Sequence[int]) -> list[list[int]]:
    """`values` in sets, the largest first: those found in one mask, or of one kind.

    The kinds are index, 8-bit level, 16-bit level and colour. White is also a colour, in a colour file.
    """
    together = [survey.keys() & set(values) for survey in surveys.values()]
    bounds = (0, MAX_CLASSES, 256, COLOUR, 2 * COLOUR)
    together += [{v for v in values if low <= v < high} for low, high in itertools.pairwise(bounds)]
    whites = [survey[255].coloured for survey in surveys.values() if 255 in survey and 255 in values]
    if whites and all(whites) and not any(v < COLOUR and v != 255 for v in values):
        together[-1].add(255)
    encodings = DisjointSet(values)
    for members in together:
        for value in members:
            encodings.merge(value, min(members))
    ordered = ([value for value in values if value in members] for members in encodings.subsets())
    return sorted(ordered, key=lambda members: (-len(members), min(members)))
