"""What each row of a record says about where, exactly, a track is.

A track's own pixels teach how brightness falls off beside it. That is learnt as a table over ranks, so it
suits any beam, noise and display, and a change of scale does not alter it.
"""

import numpy as np

from ...inference.normal_scores import normal_scores
from .strips import STRIP

_WIDTHS = np.geomspace(0.4, 10, 28)  # sigmas of a beam
_ROW_WIDTHS = np.array([0.55, 0.75, 1.0, 1.3])  # in one row, against the track's usual width
_KNOTS = np.linspace(0, 3.2, 9)  # the table's distances from the track, in widths; the last is background
_LEVELS = 20  # the table's ranks
_PRIOR_PIXELS = 4  # imagined at each distance, to steady the table of a short track
_PASSES = 3


def bell(offset: np.ndarray, width: np.ndarray | float) -> np.ndarray:
    return np.exp(-0.5 * np.minimum((offset / width) ** 2, 60))


def beam_width(strip: np.ndarray) -> float:
    shapes = bell(STRIP, _WIDTHS[:, None])
    shapes -= shapes.mean(1, keepdims=True)
    excess = np.exp(0.7 * normal_scores(strip)).mean(0)  # ranks flatten a peak; this about undoes it
    return _WIDTHS[np.argmax(shapes @ excess / np.linalg.norm(shapes, axis=1))]


def _levels(strip: np.ndarray, core: np.ndarray) -> np.ndarray:
    """Each pixel's place among the pixels of the `core` columns, from 1. A lost pixel is 0."""
    valid = np.isfinite(strip)
    ordered = np.sort(strip[:, core][valid[:, core]])
    edges = np.unique(ordered[:: len(ordered) // _LEVELS + 1])
    return np.where(valid, 1 + np.searchsorted(edges, strip), 0)


def row_likelihoods(strip: np.ndarray, width: float, cells: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """(rows, cells): how well a target in each cell explains the row, up to a factor for each row.

    Args:
        strip: (rows, STRIP) values of the record.
        cells: offsets from the strip's middle.
        prior: (rows, cells), what is known already. The table is fitted under it by expectation maximisation.
    """
    read = np.abs(STRIP) <= 4 * width + 4
    strip, offsets = strip[:, read], STRIP[read]
    levels = _levels(strip, np.abs(offsets) <= 2 * width + 1)
    count = levels.max() + 1
    if count < 3:  # lost or blank
        return prior
    distances = np.abs(offsets - cells[:, None]) / (width * _ROW_WIDTHS[:, None, None])
    shares = 1 - np.abs(distances.clip(max=_KNOTS[-1])[..., None] - _KNOTS) / _KNOTS[1]
    # Each (row width, cell) as the weights with which its pixels read the table, background left out.
    design = shares[..., :-1].clip(min=0).reshape(len(_ROW_WIDTHS) * len(cells), -1).astype(np.float32)
    entries = (levels[..., None] * (len(_KNOTS) - 1) + np.arange(len(_KNOTS) - 1)).ravel()
    totals = np.bincount(levels.ravel(), minlength=count)

    brightness = levels @ bell(offsets, width)
    showing = (brightness >= np.median(brightness)).astype(float)
    posterior = showing[:, None, None] * bell(np.log(_ROW_WIDTHS), 0.3)[:, None] / 2.5 * prior[:, None]
    for _ in range(_PASSES):
        belief = posterior.reshape(len(strip), -1).astype(np.float32)
        seen = np.bincount(entries, (belief @ design).ravel(), count * (len(_KNOTS) - 1)).reshape(count, -1)
        background = (totals - seen.sum(1)).clip(min=0) + 0.5
        background /= background[1:].sum()
        seen[0] = 0
        table = seen + _PRIOR_PIXELS * (seen.sum(1) / (seen.sum() + 1) + background)[:, None] / 2
        log_ratios = np.log(table / table[1:].sum(0) / background[:, None])
        log_ratios[0] = 0
        usage = (posterior.sum((0, 2)) + 1) / (len(strip) + len(_ROW_WIDTHS) + 1)
        fits = log_ratios.astype(np.float32)[levels].reshape(len(strip), -1) @ design.T
        fits = fits.reshape(posterior.shape) + np.log(usage)[:, None]
        top = fits.max((1, 2)).clip(min=0)
        shown, unseen = np.exp((fits - top[:, None, None]).clip(min=-40)), (1 - usage.sum()) * np.exp(-top)
        posterior = shown * prior[:, None]
        posterior /= (posterior.sum((1, 2)) + unseen)[:, None, None]
    return shown.sum(1) + unseen[:, None]
