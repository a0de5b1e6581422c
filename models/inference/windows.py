"""Overlapping windows on an image or a record of any size, and batches of them."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from more_itertools import chunked

Item = TypeVar("Item")


class Span(NamedTuple):
    """Along one axis: what a tile covers, and the part of that whose prediction is kept."""

    seen: slice
    kept: slice

    @property
    def kept_in_tile(self) -> slice:
        return slice(self.kept.start - self.seen.start, self.kept.stop - self.seen.start)


def spans(length: int, tile: int, margin: int) -> list[Span]:
    """The fewest tiles that cover `length` and overlap by two margins. They meet in the overlaps' middles."""
    if length <= tile:
        return [Span(slice(0, length), slice(0, length))]
    count = math.ceil((length - 2 * margin) / (tile - 2 * margin))
    starts = [index * (length - tile) // (count - 1) for index in range(count)]
    seams = [0, *((before + tile + after) // 2 for before, after in itertools.pairwise(starts)), length]
    return [Span(slice(start, start + tile), slice(*seams[i : i + 2])) for i, start in enumerate(starts)]


def even_spans(length: int, tile: int, margin: int) -> list[Span]:
    """As many tiles as `spans` gives, made as short as they can be."""
    count = len(spans(length, tile, margin))
    return spans(length, math.ceil((length + 2 * margin * (count - 1)) / count), margin)


def batches(
    items: Iterable[Item], shape: Callable[[Item], tuple[int, ...]], pixels: int
) -> Iterator[list[Item]]:
    """Neighbours of one shape, up to `pixels` at a time, or a single one that is larger."""
    for sides, alike in itertools.groupby(items, shape):
        yield from chunked(alike, max(1, pixels // math.prod(sides)))
