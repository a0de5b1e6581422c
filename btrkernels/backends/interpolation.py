"""Where `F.interpolate`'s linear modes read, in exact integers."""

from typing import NamedTuple


class Axis(NamedTuple):
    """Output `d` lies at source position `max(d · step + start, 0) / unit`."""

    step: int
    start: int
    unit: int


def axis(sources: int, outputs: int, align_corners: bool) -> Axis:
    if align_corners and sources > 1:
        return Axis(sources - 1, 0, outputs - 1)
    return Axis(2 * sources, sources - outputs, 2 * outputs)
