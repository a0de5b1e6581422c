"""How work is cut into tiles: fixed rules of the shape and the card, so that runs and ranks agree.

The constants are estimates from the A100's and H100's data sheets. They change only speed and rounding.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from .runs import Run

HANDOFF_CYCLES = 2000  # a release, an acquire and a first load, each a round trip to the L2 cache
BYTES_PER_CYCLE = 32  # from the L2 cache to one processor
TENSOR_CORE_RATE = 1024  # 16-bit multiply-adds per cycle and processor; half of that in TF32
PLAIN_RATE = 64  # float32 multiply-adds per cycle and processor without tensor cores, on an A100
VECTOR_BYTES = 16  # a thread's widest load
SMALLEST_SIDE = 16  # of the operands of `tl.dot`

# Our own limits. The compile tests hold them to each card's shared memory, and to a few spilled words.
MAX_STAGES = 5  # of the pipeline of loads
MAX_PROGRAMS_PER_PROCESSOR = 4
FEWEST_STEPS_PER_SPLIT = 4  # of BLOCK_K pixels, so that a partial weight gradient is worth writing
TILE_SHAPES = ((16, 16), (16, 32), (32, 32), (64, 32), (64, 64), (128, 64), (128, 128))  # (M, N)
PACK_BLOCK = 32  # the side of the block of weights that one program packs
LOSS_ELEMENTS = 2048  # classes × pixels in a block of the loss
LOSS_CLASSES = 32
LOSS_FEWEST_PIXELS = 64
UPSAMPLED_CLASSES, UPSAMPLED_PIXELS = 8, 128  # an upsampled pixel takes several times the registers


class Card(NamedTuple):
    processors: int
    shared_bytes: int  # the most that one program may use


class Arithmetic(NamedTuple):
    itemsize: int
    tf32: bool
    aligned: bool  # whether a pixel's channels load VECTOR_BYTES at a time

    @property
    def tensor_cores(self) -> bool:
        return self.itemsize == 2 or self.tf32


class Tile(NamedTuple):
    """An M × N block of a product, summed K at a time. The names are those of a kernel's launch."""

    BLOCK_M: int
    BLOCK_N: int
    BLOCK_K: int
    num_warps: int
    num_stages: int

    def covering(self, rows: int, columns: int) -> int:
        return ceil_div(rows, self.BLOCK_M) * ceil_div(columns, self.BLOCK_N)


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def _block(count: int, least: int, most: int) -> int:
    """The power of two that holds `count`, within limits."""
    return min(most, max(least, 1 << (count - 1).bit_length()))


def _tile(m: int, n: int, depth: int, arithmetic: Arithmetic, card: Card) -> Tile:
    """An m × n tile for a sum over `depth`, with as many stages of (m + n) × k operands as fit."""
    if not arithmetic.tensor_cores:  # the product is unrolled into scalar instructions
        k = 32 if m + n <= 64 else 16
    elif not arithmetic.aligned:  # every element of a load takes a register, and its address two more
        k = 64 // arithmetic.itemsize
    else:
        k = (256 if m + n <= 96 else 128) // arithmetic.itemsize
    k = _block(depth, SMALLEST_SIDE, k)
    stages = card.shared_bytes // ((m + n) * k * arithmetic.itemsize)
    warps = 8 if m * n > 64 * (64 if arithmetic.aligned else 32) else 4
    return Tile(m, n, k, warps, min(stages, MAX_STAGES))


def _widest(arithmetic: Arithmetic) -> int:
    return 128 if arithmetic.tensor_cores and arithmetic.aligned else 64


@lru_cache(maxsize=1024)
def recurrence(
    rows: int, channels: int, runs: Sequence[Run], arithmetic: Arithmetic, card: Card
) -> tuple[Tile, int]:
    """The tile with the least estimated time per slice of `rows` × `channels`, and the programs to start.

    Small tiles shorten the chain from slice to slice; large ones load less in all.
    """
    rate = TENSOR_CORE_RATE * 2 // arithmetic.itemsize if arithmetic.tensor_cores else PLAIN_RATE

    def cycles(tile: Tile) -> float:
        m, n = tile.BLOCK_M, tile.BLOCK_N
        # For each channel, a tap loads m + n values and does m · n multiply-adds. The slower one counts.
        per_tap = channels * max((m + n) * arithmetic.itemsize / BYTES_PER_CYCLE, m * n / rate)
        tiles = tile.covering(rows, channels)
        # Only taps of lag 1 wait for the slice before, so only they are on the critical path.
        chain = sum(HANDOFF_CYCLES + run.size * per_tap for run in runs if run.lag == 1)
        work = sum(HANDOFF_CYCLES + run.size * per_tap for run in runs)
        return max(ceil_div(tiles, card.processors) * chain, tiles / card.processors * work)

    # A tile's own input waits in registers beside its sum, and 128 × 128 of float32 would spill.
    columns = _block(channels, SMALLEST_SIDE, _widest(arithmetic) if arithmetic.itemsize == 2 else 64)
    shapes = [(m, min(n, columns)) for m, n in TILE_SHAPES if m <= _widest(arithmetic)]
    tile = min((_tile(m, n, channels, arithmetic, card) for m, n in shapes), key=cycles)
    # A second program on a processor slows the chain, unless a slice has enough tiles for both.
    waves = tile.covering(rows, channels) // card.processors
    return tile, card.processors * min(max(waves, 1), MAX_PROGRAMS_PER_PROCESSOR)


@lru_cache(maxsize=1024)
def weight_gradient(
    pixels: int, channels: int, taps: int, arithmetic: Arithmetic, card: Card
) -> tuple[Tile, int]:
    """The tile, and the pixels that one program sums: narrow layers split the sum to fill the card."""
    side = _block(channels, SMALLEST_SIDE, _widest(arithmetic))
    tile = _tile(side, side, 64, arithmetic, card)
    resident = card.processors * (1 if side == 128 else 2)
    splits = max(1, resident // (taps * tile.covering(channels, channels)))
    return tile, max(ceil_div(pixels, splits * tile.BLOCK_K), FEWEST_STEPS_PER_SPLIT) * tile.BLOCK_K


def loss(classes: int, pixels: int, upsample: bool) -> tuple[int, int]:
    """The classes and the pixels in a block."""
    if upsample:
        return _block(classes, 1, UPSAMPLED_CLASSES), UPSAMPLED_PIXELS
    block = _block(classes, 1, LOSS_CLASSES)
    return block, _block(pixels, LOSS_FEWEST_PIXELS, LOSS_ELEMENTS // block)
