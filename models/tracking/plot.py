"""Tracks drawn over their record."""

import warnings
from typing import BinaryIO

import numpy as np
from matplotlib import colormaps, patheffects
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..inference.normal_scores import normal_scores
from ..io.records.axes import time_downward
from .tracks import Tracks

_PICTURE = (720, 1200)  # the most rows and columns drawn: the panel has a pixel for each
_BAND_CELLS = 2**20
_MOST_LABELS = 60
_COLOURS = [colour for index, colour in enumerate(colormaps["tab10"](range(10))) if index not in (5, 7)]
_TIME_UNITS = ((10 * 3600, 3600, "h"), (2 * 3600, 60, "min"), (0, 1, "s"))  # from this duration up


def _backdrop(record: np.ndarray) -> np.ndarray:
    """The record's normal scores, averaged in blocks where it is larger than the picture."""
    down, across = (-(-size // most) for size, most in zip(record.shape, _PICTURE, strict=True))
    thinning = -(-down // 8)  # a few rows of a block show it as well as all would
    band = max(_BAND_CELLS * thinning // (record.shape[1] * down), 1) * down
    parts = []
    for top in range(0, len(record), band):
        rows = np.arange(top, min(top + band, len(record)))
        rows = rows[rows % down % thinning == 0]
        scores = normal_scores(record[rows])
        for axis, block in enumerate((rows // down, np.arange(record.shape[1]) // across)):
            _, starts, counts = np.unique(block, return_index=True, return_counts=True)
            scores = np.add.reduceat(scores, starts, axis) / np.expand_dims(counts, 1 - axis)
        parts.append(scores)
    return np.vstack(parts)


def _evenly_spaced(centres: np.ndarray, blocks: int) -> tuple[tuple[float, float], np.ndarray]:
    """The outer edges of an axis, and for `blocks` equal steps between them, the backdrop's block there."""
    middles = (centres[1:] + centres[:-1]) / 2
    edges = np.concatenate([[2 * centres[0] - middles[0]], middles, [2 * centres[-1] - middles[-1]]])
    shares = (edges - edges[0]) / (edges[-1] - edges[0])
    places = np.interp((np.arange(blocks) + 0.5) / blocks, shares, np.linspace(0, blocks, len(edges)))
    return (edges[0], edges[-1]), places.astype(int)


def draw(tracks: Tracks, file: BinaryIO, title: str = "") -> None:
    """Write the picture, as PNG."""
    axes, record = tracks.axes, time_downward(tracks.record, tracks.axes.time)
    width = record.shape[1]
    unit, unit_name = next((size, name) for least, size, name in _TIME_UNITS if np.ptp(axes.times) > least)
    backdrop = _backdrop(record)
    (top, bottom), rows = _evenly_spaced(axes.times / unit, backdrop.shape[0])
    (left, right), columns = _evenly_spaced(axes.bearings, backdrop.shape[1])
    extent = (left, right, bottom, top)

    figure = Figure(figsize=(12, 7.5), dpi=110)
    panel = figure.add_axes((0.065, 0.075, 0.915, 0.875))
    black, white = np.quantile(backdrop[::2, ::2], (0.05, 0.999))
    grey = ((backdrop - black) * (255 / (white - black or 1))).clip(0, 255).astype(np.uint8)[rows][:, columns]
    # As RGBA bytes, which Matplotlib draws fastest.
    pixels = np.dstack([grey, grey, grey, np.full_like(grey, 255)])
    panel.imshow(pixels, extent=extent, aspect="auto", interpolation="nearest")
    outline = [patheffects.withStroke(linewidth=2.5, foreground="white")]
    longest = sorted(tracks, key=lambda track: -len(track.rows))[:_MOST_LABELS]
    for track in tracks:
        colour = _COLOURS[(track.number - 1) % len(_COLOURS)]
        points = np.array([axes.unwrapped(track.columns), track.time_s / unit])
        same_side = np.abs(np.diff(track.columns)) < width / 2
        gaps = np.diff(track.rows) > 1
        panel.plot(*np.insert(points, np.flatnonzero(gaps | ~same_side) + 1, np.nan, 1), color=colour, lw=1.6)
        for gap in np.flatnonzero(gaps & same_side):
            panel.plot(*points[:, gap : gap + 2], ":", color=colour, lw=1.2)
        if track in longest:
            panel.annotate(
                str(track.number),
                tuple(points[:, len(track.rows) // 8]),
                (7, -10),
                textcoords="offset points",
                color=colour,
                weight="bold",
                size=12,
                path_effects=outline,
            )
    panel.set(xlim=extent[:2], ylim=extent[2:], xlabel="Bearing (°)")
    panel.set_ylabel(f"Time ({unit_name})" + (f" from {axes.start}" if axes.start else ""), parse_math=False)
    title = title.encode(errors="replace").decode()  # a file's name may be in no encoding
    panel.xaxis.set_major_locator(MaxNLocator(13, steps=[1, 1.5, 2, 3, 5, 10]))
    panel.set_title(f"{title}: {tracks.count_text}" if title else tracks.count_text, parse_math=False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # a file name in a script the font lacks
        figure.savefig(file, format="png", pil_kwargs={"compress_level": 1})
