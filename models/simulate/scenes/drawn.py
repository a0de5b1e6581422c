"""Scenes whose targets are drawn as lobes: noisy power, or counts of detections. Everything is in pixels."""

import numpy as np
from numpy.random import Generator
from scipy.ndimage import gaussian_filter1d

from .clutter import draw_clutter
from .display import on_any_scale
from .draws import log_uniform, one_of, sign, wander
from .scene import Scene, bridged
from .sources import draw_sources, showing

WIDEST_BEAM = 10.0  # the sigma of its main lobe

# Shares of the scenes.
_NOISES = {"none": 0.02, "additive": 0.39, "speckle": 0.59}
_IMPULSIVE, _SHOWN_BY_ROW = 0.15, 0.15
_SMOOTH_IN_TIME, _SIDELOBES, _BREATHING, _WIDENING = 0.2, 0.25, 0.25, 0.2
_PEAK_LIST, _UNEVEN_FALSE_ALARMS, _STREAKED, _PILED_AT_ENDS, _BUNCHED = 0.2, 0.5, 0.3, 0.15, 0.3
# Shares of the targets.
_JITTERS, _SMEARED = 0.35, 0.5

_INTEGRATED_ROWS = 50  # a target that sounds in fewer must be louder to be found


def _beam_pattern(offset: np.ndarray, sidelobes: float) -> np.ndarray:
    """Power at `offset` sigmas from a target: a Gaussian lobe, blended with an unshaded array's sinc²."""
    pattern = np.exp(-0.5 * np.minimum(offset**2, 60))
    if sidelobes:
        phase = np.abs(offset) * np.float32(1.18) + np.float32(1e-3)
        pattern += np.float32(sidelobes) * ((np.sin(phase) / phase) ** 2 - pattern)
    return pattern


def _lobes(
    rng: Generator,
    shape: tuple[int, int],
    count: int | None,
    beam: float,
    faintest: float,
    steady: float,
    sidelobes: float = 0,
) -> Scene:
    """The targets' summed signal.

    `faintest` is the peak that can just be followed in a target that shows in every row, and `steady` the
    share of targets that do.
    """
    height, width = shape
    paths, presences = draw_sources(rng, shape, count, beam)
    columns = np.arange(width, dtype=np.float32)
    signal, sounding = np.zeros(shape, np.float32), np.zeros(paths.shape, bool)
    quietest = log_uniform(rng, 1, 30, skew=5)
    loudest = quietest * log_uniform(rng, 2, 500, skew=2.5)
    breathing = rng.random() < _BREATHING  # the width changes from row to row
    # A line array's beams widen towards endfire.
    widening = np.exp(0.35 * wander(rng, width, width / 2)) if rng.random() < _WIDENING else np.ones(width)
    for index, (path, presence) in enumerate(zip(paths, presences, strict=True)):
        duty = 1 if rng.random() < steady else rng.uniform(0.2, 1)
        brevity = max(_INTEGRATED_ROWS / (presence.sum() + 5), 1)
        duty **= 1 / brevity
        peak = faintest * brevity**0.75 / duty * log_uniform(rng, quietest, loudest)
        fading = rng.uniform(0, 0.5) * wander(rng, height, log_uniform(rng, 5, 80))
        flicker = rng.normal(0, rng.random() ** 2, height)
        shows = showing(rng, height, duty) & (presence > 0.05)
        sounding[index] = bridged(shows & (presence * peak * duty > 0.5 * faintest))

        jitter = rng.normal(0, rng.uniform(0, 0.4 + 0.3 * beam) if rng.random() < _JITTERS else 0, height)
        sigma = beam * rng.uniform(0.8, 1.25) * (rng.uniform(0.5, 1.5, height) if breathing else 1)
        sigma = sigma * np.interp(path, columns, widening)
        if rng.random() < _SMEARED:  # integration spreads a fast target evenly along its row
            sigma = np.hypot(sigma, np.diff(path, prepend=path[0]) / 12**0.5)
        per_row = np.array([path + jitter, sigma, peak * presence * np.exp(fading + flicker)], np.float32)
        centre, sigma, level = per_row[:, shows, None]
        signal[shows] += level * _beam_pattern((columns - centre) / sigma, sidelobes)
    return Scene(signal, paths, sounding).in_view()


def _blur(noise: np.ndarray, across: float, along: float) -> np.ndarray:
    """Overlapping beams and integration times make neighbouring pixels alike."""
    for axis, sigma in enumerate((along, across)):
        if sigma:
            noise = gaussian_filter1d(noise, sigma, axis, truncate=2.5, mode="wrap")
    return noise


def _positive(change: np.ndarray) -> np.ndarray:
    """A gain that is `1 + change` for small changes and never reaches zero."""
    return change + np.hypot(change, np.float32(1))


def power_scene(
    rng: Generator, shape: tuple[int, int], count: int | None, widest_beam: float = WIDEST_BEAM
) -> Scene:
    """Noise is added, or is speckle that scales."""
    beam = log_uniform(rng, 0.45, widest_beam, skew=1.3)
    across = beam * rng.uniform(0.4, 1) if rng.random() < (0.3 if beam < 3 else 0.5) else 0
    along = log_uniform(rng, 0.4, 2) if rng.random() < _SMOOTH_IN_TIME else 0
    independent_cells = max(1, 1.77 * beam / max(1, 3.5 * across)) / max(1, 3 * along)
    sidelobes = log_uniform(rng, 0.03, 1, skew=0.5) if rng.random() < _SIDELOBES else 0
    scene = _lobes(rng, shape, count, beam, 1.1 / independent_cells**0.5, steady=0.55, sidelobes=sidelobes)
    signal, noise = _blur(scene.image, 0, along), one_of(rng, _NOISES)
    if noise == "none":  # a drawing
        return scene._replace(image=np.rint(4 * signal))
    clutter = draw_clutter(rng, shape, beam)
    if noise == "additive":
        field = _blur(rng.standard_normal(shape, np.float32), across, along)
        image = field / field.std() + clutter + signal
        if rng.random() < _IMPULSIVE:
            spikes = rng.integers(image.size, size=int(image.size * log_uniform(rng, 1e-3, 0.04)))
            image.flat[spikes] += rng.exponential(8, len(spikes))
        return scene._replace(image=image)
    looks = 1 if rng.random() < 0.4 else log_uniform(rng, 1, 100)  # one look has a Rayleigh amplitude
    speckle = _blur(rng.standard_gamma(looks, shape, np.float32), across, along) + np.float32(1e-6)
    contrast = speckle.std() / speckle.mean()
    ambient = _positive(contrast * clutter)
    power = speckle * ambient
    power += signal * contrast * np.sqrt(ambient) * (speckle if rng.random() < 0.5 else speckle.mean())
    if rng.random() < _SHOWN_BY_ROW:
        power /= power.max(1, keepdims=True)
    return scene._replace(image=on_any_scale(rng, power))


def count_scene(rng: Generator, shape: tuple[int, int], count: int | None) -> Scene:
    """Detections per cell, as a click or whistle detector reports them."""
    peak_list = rng.random() < _PEAK_LIST  # each row's peaks are marked, with no level
    beam = log_uniform(rng, 0.2, 0.8) if peak_list else log_uniform(rng, 0.35, 2.5)
    false_rate = log_uniform(rng, 0.001, 0.12 if peak_list else 2, skew=0.8)
    cells = max(1, 2.5 * beam)
    scene = _lobes(rng, shape, count, beam, (0.2 + 1.1 * (false_rate * cells) ** 0.5) / cells, steady=0.3)
    ambient = _positive(draw_clutter(rng, shape, beam) * np.float32(min(0.6 / false_rate**0.5, 4)))
    if rng.random() < _UNEVEN_FALSE_ALARMS:  # a detector favours some bearings
        ambient *= np.exp(wander(rng, shape[1], log_uniform(rng, 8, 60)) * rng.uniform(0.3, 1.2) - 0.5)
    if rng.random() < _STREAKED:  # and rounding fills some bins more than their neighbours
        ambient *= np.exp(rng.normal(0, rng.uniform(0.05, 0.35), shape[1]))
    if rng.random() < _PILED_AT_ENDS:  # of the range that it searches
        inwards = np.arange(shape[1])[:: sign(rng)] / log_uniform(rng, 4, 25)
        ambient *= 1 + log_uniform(rng, 1, 6) * np.exp(-inwards)
    counts = rng.poisson(false_rate * ambient)
    if rng.random() < _BUNCHED:
        counts *= 1 + rng.standard_exponential(shape, np.float32).astype(int)
    near = scene.image > 1e-3
    counts[near] += rng.poisson(scene.image[near])
    if peak_list:
        ranked = np.pad(counts + rng.random(shape, np.float32), ((0, 0), (1, 1)))
        counts = (counts > 0) & (ranked[:, 1:-1] > np.maximum(ranked[:, :-2], ranked[:, 2:]))
    image = counts.astype(np.float32)
    return scene._replace(image=np.log1p(image) if rng.random() < 0.7 else image)
