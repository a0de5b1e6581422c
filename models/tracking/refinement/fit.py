"""From a track's rough columns to sub-pixel ones, by going back to the record along it.

The network weighs a few dozen rows at once. Here one curve is fitted through hundreds of rows' likelihoods,
by expectation propagation.
"""

from dataclasses import replace

import numpy as np
from scipy.ndimage import median_filter
from scipy.special import ndtr

from ..peaks import Peaks
from .likelihood import beam_width, bell, row_likelihoods
from .smoothing import Smoother
from .strips import strip_along

_PIXELS = np.arange(-3, 4)  # the columns that a track may be moved by
_SPLIT = 3  # cells per pixel
_EDGES = np.linspace(_PIXELS[0] - 0.5, _PIXELS[-1] + 0.5, len(_PIXELS) * _SPLIT + 1)
_CELLS = (_EDGES[1:] + _EDGES[:-1]) / 2
_SHORTEST = 40  # rows that are worth a fit
_WINDOW = 1000  # rows fitted at once
_CONTEXT = 60  # more rows on each side of a window
_UPDATE_SHARES = (1, 0.6, 0.5, 0.5)  # of each pass; whole updates would oscillate
_LEAST_WEIGHT = 0.1  # of a row, whose own can be negative
_FARTHEST_PULL = 2.0  # columns
_OUTLIERS = 1e-4  # the least likelihood of a cell, against its row's best
_RUNNER_UP_CHANCE = 0.1  # a second pixel is marked from this chance up, which is best for F3


def refine(record: np.ndarray, wrap: bool, track: Peaks, clearance: np.ndarray) -> np.ndarray:
    """(3, rows): the column, the runner-up to its nearest pixel (or that pixel), and its standard deviation.

    `clearance` is the distance to the nearest other track in each row.
    """
    refined = np.array([track.columns, np.rint(track.columns), track.spreads])
    breaks = np.flatnonzero(np.diff(track.rows) > 1) + 1
    for run in np.split(np.arange(len(track)), breaks):
        if len(run) < _SHORTEST:
            continue
        for kept in np.array_split(run, -(-len(run) // _WINDOW)):
            seen = slice(max(kept[0] - _CONTEXT, run[0]), min(kept[-1] + _CONTEXT, run[-1]) + 1)
            rough = _without_jumps(track[seen])
            fitted = _fit(strip_along(rough, record, wrap), rough, clearance[seen])
            refined[:, kept] = fitted[:, kept - seen.start]
    return refined


def _without_jumps(track: Peaks) -> Peaks:
    """A stray peak that was linked in could put the target beyond the reach of `_PIXELS`."""
    usual = median_filter(track.columns, 7, mode="nearest")
    return replace(track, columns=np.where(np.abs(track.columns - usual) > 1.5, usual, track.columns))


def _tilted_moments(likelihood: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each cell's mass under a Gaussian times `likelihood`, and two derivatives of the log of their sum."""
    deviation = np.sqrt(variance)
    edges = ((_EDGES - mean[:, None]) / deviation[:, None]).clip(-9, 9)
    density = np.exp(-0.5 * edges**2) / np.sqrt(2 * np.pi)
    mass = np.diff(ndtr(edges)) * likelihood + 1e-12
    first, second = (-(np.diff(x) * likelihood).sum(1) / mass.sum(1) for x in (density, edges * density))
    return mass, first / deviation, (second - first**2) / variance


def _fit(strip: np.ndarray, rough: Peaks, clearance: np.ndarray) -> np.ndarray:
    centre = np.rint(rough.columns)
    mean, variance = rough.columns - centre, 0.1 + rough.spreads**2
    prior = bell(_CELLS - mean[:, None], np.sqrt(variance)[:, None])
    width = beam_width(strip)
    # Beside another track the pixels pull towards it, and the network knows better.
    clear = clearance > 3 * width + 2
    likelihood = prior.copy()
    if clear.sum() >= _SHORTEST:
        likelihood[clear] = row_likelihoods(
            strip[clear], width, _CELLS, (prior / prior.sum(1)[:, None])[clear]
        )
    likelihood = likelihood / likelihood.max(1, keepdims=True) + _OUTLIERS

    # Some records draw each detection on a whole column. Their steps then say where the curve runs.
    snapped = likelihood[:, _SPLIT // 2 :: _SPLIT].repeat(_SPLIT, 1)
    likelihood = max(
        likelihood, snapped, key=lambda x: np.log(_tilted_moments(x, mean, variance)[0].sum(1)).sum()
    )
    shift = centre - centre.mean()
    weights, pulls = np.zeros((2, len(rough)))
    smooth = Smoother(len(rough))
    for share in _UPDATE_SHARES:
        # Each row stands in as the Gaussian that would move the curve as its likelihood does.
        _, slope, bend = _tilted_moments(likelihood, mean, variance)
        weight = np.maximum(-bend / np.maximum(1 + bend * variance, 0.1), _LEAST_WEIGHT)
        # Beside a step in the likelihood, a light row would pull from far away and pass for a corner.
        weight = np.maximum(weight, np.abs(slope) / _FARTHEST_PULL)
        weights += share * (weight - weights)
        pulls += share * (weight * (mean + slope * variance) + slope - pulls)
        values = pulls / weights
        curve, spread = smooth(values + shift, weights)
        curve -= shift
        # What the other rows say of each row, so that its own pixels are not counted twice.
        variance = spread / np.maximum(1 - weights * spread, 0.3)
        mean = curve + (variance / spread - 1) * (curve - values)

    chances = _tilted_moments(likelihood, mean, variance)[0].reshape(len(rough), -1, _SPLIT).sum(2)
    second, best = chances.argsort(1)[:, -2:].T
    doubtful = chances[np.arange(len(rough)), second] > _RUNNER_UP_CHANCE * chances.sum(1)
    curve = curve.clip(_PIXELS[best] - 0.49, _PIXELS[best] + 0.49)
    return np.array([centre + curve, centre + _PIXELS[np.where(doubtful, second, best)], np.sqrt(spread)])
