import numpy as np


def drawn(paths, width=128, snr=5.0, sigma=1.5, seed=0):
    """Targets along `paths` (NaN where silent) over unit noise, on a circle of `width` columns."""
    paths = np.atleast_2d(paths)
    offsets = (np.arange(width) - paths[..., None] + width / 2) % width - width / 2
    signal = np.nansum(snr * np.exp(-0.5 * (offsets / sigma) ** 2), 0)
    return signal + np.random.default_rng(seed).standard_normal(signal.shape)


def error(track, path, width=128):
    """The distance from `path` in each of the track's rows, in columns."""
    return np.abs((track.columns - path[track.rows] + width / 2) % width - width / 2)
