"""True tracks as the maps that the tracker's network learns to predict."""

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d
from torch import Tensor

from ..simulate.scenes.scene import Scene, bridged

LONGEST_FOLLOWED_SILENCE = 30  # rows through which the network should still say where a source is
_RATE_SMOOTHING = 1.5  # rows; truth may be given in whole columns
_JUMP = 10  # columns in one row


def track_maps(scene: Scene) -> np.ndarray:
    """(3, rows, columns): each pixel's share of a track, whether that is sounding, and its columns a row.

    A point is shared between the two nearest pixels, so that their centroid is its column.
    """
    width = scene.image.shape[1]
    maps = np.zeros((3, *scene.image.shape), np.float32)
    followed = bridged(scene.sounding, LONGEST_FOLLOWED_SILENCE) & np.isfinite(scene.columns)
    targets, rows = followed.nonzero()
    columns, rates = scene.columns[followed], _rates(scene)[followed]
    left = np.floor(columns).astype(int)
    pixels = np.array([left, left + 1])
    shares = 1 - np.abs(pixels - columns)
    pixels = pixels % width if scene.wrap else pixels.clip(0, width - 1)
    for plane, values in zip(maps, (1, scene.sounding[targets, rows], rates), strict=True):
        np.add.at(plane, (rows, pixels), (shares * values).astype(np.float32))
    maps[1:] /= np.maximum(maps[0], 1e-6)  # the mean, where tracks cross
    maps[:2] = maps[:2].clip(0, 1)
    return maps


def _rates(scene: Scene) -> np.ndarray:
    """(targets, rows): the mean of the known steps near each row."""
    steps = np.diff(scene.columns, prepend=np.nan, append=np.nan)
    known = np.abs(steps) < _JUMP  # not around the circle
    total, weight = gaussian_filter1d([np.where(known, steps, 0), known], _RATE_SMOOTHING, mode="constant")
    return (total[:, 1:] + total[:, :-1]) / (weight[:, 1:] + weight[:, :-1] + 1e-9)


def cropped(
    rng: np.random.Generator, planes: np.ndarray, maps: np.ndarray, size: tuple[int, int], wrap: bool
) -> tuple[Tensor, Tensor]:
    """A random window on both. A narrow circle repeats, and a narrow sector is followed by lost columns."""
    height, width = planes.shape[1:]
    top = rng.integers(max(height - size[0], 0) + 1)
    both = np.concatenate([planes[:, top : top + size[0]], maps[:, top : top + size[0]]])
    if wrap:
        both = both.take(rng.integers(width) + np.arange(size[1]), 2, mode="wrap")
    else:
        both = both[..., rng.integers(max(width - size[1], 0) + 1) :][..., : size[1]]
    both = np.pad(both, [(0, 0), (0, size[0] - both.shape[1]), (0, size[1] - both.shape[2])])
    return torch.from_numpy(both[: len(planes)]), torch.from_numpy(both[len(planes) :])
