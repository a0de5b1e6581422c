"""Tracks drawn over their record."""

import warnings
from pathlib import Path

import numpy as np
from matplotlib import colormaps, patheffects
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..btr.normalise import normal_scores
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


def draw(record: np.ndarray, tracks: Tracks, path: str | Path, title: str = "") -> None:
    """Write the picture. `record` has time running down."""
    axes, (height, width) = tracks.axes, record.shape
    duration = height * axes.seconds_per_row
    unit, unit_name = next((size, name) for least, size, name in _TIME_UNITS if duration > least)
    row = axes.seconds_per_row / unit
    extent = (
        axes.first - axes.step / 2,
        axes.first + axes.step * (width - 0.5),
        row * (height - 0.5),
        -row / 2,
    )

    figure = Figure(figsize=(12, 7.5), dpi=110)
    panel = figure.add_axes((0.065, 0.075, 0.915, 0.875))
    backdrop = _backdrop(record)
    black, white = np.quantile(backdrop[::2, ::2], (0.05, 0.999))
    grey = ((backdrop - black) * (255 / (white - black or 1))).clip(0, 255).astype(np.uint8)
    # As RGBA bytes, which Matplotlib draws fastest.
    pixels = np.dstack([grey, grey, grey, np.full_like(grey, 255)])
    panel.imshow(pixels, extent=extent, aspect="auto", interpolation="nearest")
    outline = [patheffects.withStroke(linewidth=2.5, foreground="white")]
    longest = sorted(tracks, key=lambda track: -len(track.rows))[:_MOST_LABELS]
    for track in tracks:
        colour = _COLOURS[(track.number - 1) % len(_COLOURS)]
        points = np.array([axes.first + axes.step * track.columns, track.time_s / unit])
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
    panel.set(xlim=extent[:2], ylim=extent[2:], xlabel="Bearing (°)", ylabel=f"Time ({unit_name})")
    panel.xaxis.set_major_locator(MaxNLocator(13, steps=[1, 1.5, 2, 3, 5, 10]))
    panel.set_title(f"{title}: {tracks.count_text}" if title else tracks.count_text, parse_math=False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # a file name in a script the font lacks
        figure.savefig(path, pil_kwargs={"compress_level": 1})
