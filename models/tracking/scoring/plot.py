"""A comparison as a picture: what was matched, missed and false, and where identities switch."""

import warnings
from typing import Any, BinaryIO

import numpy as np
from matplotlib.figure import Figure

from .comparison import Comparison


def _window(bearings: np.ndarray) -> float:
    """Where the picture's circle starts: at -180° if either side counts so, and else at 0°."""
    return -180 if len(bearings) and bearings.min() < -1 else 0


def draw(comparison: Comparison, file: BinaryIO, title: str = "") -> None:
    """Write the picture, as PNG. Time runs down, as in the record."""
    found, true = comparison.found, comparison.true
    least = _window(np.concatenate([found.bearing_deg, true.bearing_deg]))
    dots: dict[str, Any] = {"marker": "o", "markersize": 2.5, "markeredgewidth": 0}
    crosses: dict[str, Any] = {"marker": "x", "markersize": 3.5, "markeredgewidth": 0.8}
    rings: dict[str, Any] = {
        "marker": "o",
        "markersize": 11,
        "markerfacecolor": "none",
        "markeredgewidth": 1.5,
    }
    layers = (  # marks differ in shape and size too, for colour-blind readers
        ("true, found", true[comparison.recalled], "#cccccc", dots | {"markersize": 6}),
        ("missed", true[~comparison.recalled], "#e69f00", dots | {"markersize": 6}),
        ("matched", found[comparison.right], "#0072b2", dots),
        ("false", found[~comparison.right], "#cc3377", crosses),
        ("switches", true[comparison.switches], "black", rings),
    )
    figure = Figure(figsize=(12, 7.5), dpi=110, layout="constrained")
    panel = figure.subplots()
    for name, points, colour, style in layers:
        bearings = (points.bearing_deg - least) % 360 + least
        panel.plot(bearings, points.time_s, ls="", color=colour, label=f"{name}: {len(points):,}", **style)
    panel.set(xlabel="Bearing (°)", ylabel="Time (s)")
    panel.invert_yaxis()
    title = title.encode(errors="replace").decode()  # a file's name may be in no encoding
    panel.set_title(f"{title}\n{comparison.score}".strip(), parse_math=False)
    figure.legend(loc="outside lower center", ncols=len(layers), frameon=False, markerscale=1.3)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # a file name in a script the font lacks
        figure.savefig(file, format="png")
