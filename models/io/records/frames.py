"""Screenshots and saved figures, whose margins would be tracked as if they were beams."""

import numpy as np

from ..rasters import Pixels

_TOLERANCE = 8  # of 255: JPEG disturbs a flat colour


def refuse_frame(thumbnail: Pixels) -> None:
    """Refuses an 8-bit picture in which a filled panel lies inside a margin of one colour.

    An empty margin that is black or transparent passes: it is how lost pings and blind sectors look.
    """
    pixels = np.atleast_3d(thumbnail.values).astype(int)
    if thumbnail.opacity is not None:
        pixels = np.where(thumbnail.opacity[..., None] > 0, pixels, -255)
    edges = (pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1])
    paper = np.median(np.concatenate(edges), axis=0)
    ink = np.abs(pixels - paper).max(axis=2) > _TOLERANCE
    if sum(edge.mean() < 0.1 for edge in (ink[0], ink[-1], ink[:, 0], ink[:, -1])) < 3:
        return
    rows, columns = (np.flatnonzero(ink.mean(axis) > 0.4) for axis in (1, 0))
    if len(rows) * len(columns) < ink.size / 4:
        return
    panel = ink[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    # Tick labels lie beside the panel, where a lost ping or a blind sector would be blank from end to end.
    beside, under = ink[:, : columns[0]], ink[rows[-1] + 1 :]
    labelled = beside.any() and under.any() and max(beside.mean(), under.mean()) < panel.mean() / 4
    if labelled or paper.max() > _TOLERANCE:
        raise ValueError(
            "the picture has a margin, as a figure with axes or a colour bar does: crop it to the record"
        )
