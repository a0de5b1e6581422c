"""A delay-and-sum beamformer on simulated sensors, for true sidelobes, endfire and mirror images."""

import numpy as np
from numpy.random import Generator
from scipy.ndimage import gaussian_filter1d

from .arrays import FREQUENCIES, SensorArray, draw_array
from .display import on_any_scale
from .draws import log_uniform, one_of, sign, spans, wander
from .scene import Scene, bridged
from .settings import SETTINGS, Setting
from .sources import draw_sources, showing

# Shares of the scenes, in every setting.
_OVERLAPPING_ROWS, _NOISE_BURSTS = 0.3, 0.3
_EMPTY = 0.08

_MOST_TARGETS = 5
_BEAM_COLUMNS = (1.1, 4.5)  # the main lobe's sigma, where the scene chooses its width
_WIDTHS = (32, 200)
_AMBIENT_WAVES = 48  # plane waves that stand for the noise from all around


def beamformed_scene(rng: Generator, height: int, width: int | None, count: int | None) -> Scene:
    setting = one_of(rng, SETTINGS)
    array = draw_array(rng, setting)
    width = width or int(np.clip(array.span / array.beam * log_uniform(rng, *_BEAM_COLUMNS), *_WIDTHS))
    looks = log_uniform(rng, FREQUENCIES, 3000)  # independent samples in a row's average
    bearings, presence = _targets(rng, setting, array, height, count)
    levels, sounding = _levels(rng, setting, presence, looks)
    waves, powers = bearings, levels
    if rng.random() < setting.reverberant:  # each target's echo, from elsewhere, is no target
        waves = np.concatenate([bearings, rng.uniform(0, 2 * np.pi, (len(bearings), 1)) - bearings])
        powers = np.concatenate([levels, levels * log_uniform(rng, 0.01, 0.15)])
    power, received = _beam_power(rng, array, array.beams(width), waves, powers, looks)
    power = _normalised(power, received, one_of(rng, setting.normalisations))
    if rng.random() < _OVERLAPPING_ROWS:
        power = gaussian_filter1d(power, log_uniform(rng, 0.5, 1.5), 0)
    if array.is_line and array.view == "circle":
        bearings, sounding = np.concatenate([bearings, -bearings]), np.concatenate([sounding, sounding])
    image = np.log(power) if rng.random() < setting.decibels else on_any_scale(rng, power)
    return Scene(image, array.columns(bearings, width), sounding, array.view == "circle")


def _targets(
    rng: Generator, setting: Setting, array: SensorArray, height: int, count: int | None
) -> tuple[np.ndarray, ...]:
    """Bearings in radians and presence, each (targets, rows)."""
    cast = "events" if rng.random() < setting.events else "sparse"
    if count is None:
        room = np.clip(array.span / array.beam / 5, 2.5, _MOST_TARGETS)
        count = 0 if rng.random() < _EMPTY else int(rng.uniform(1, room + 1))
    step = min(array.beam / 2, 0.03)  # radians for each column of a drawn scene's motion
    paths, presence = draw_sources(rng, (height, round(2 * np.pi / step)), count, array.beam / step, cast)
    pace = rng.uniform(0, 0.03) if rng.random() < setting.still else log_uniform(rng, 0.2, 1)
    centres = paths.mean(1, keepdims=True)
    bearings = step * (centres + pace * (paths - centres))
    if count > 1 and rng.random() < setting.neighbours:
        bearings[1] += bearings[0, -1] - bearings[1, -1] + sign(rng) * array.beam * log_uniform(rng, 0.8, 3)
    return bearings, presence


def _levels(
    rng: Generator, setting: Setting, presence: np.ndarray, looks: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each target's beam power against the noise's, and whether it is sounding. Each is (targets, rows)."""
    height = presence.shape[1]
    faintest = max(1.5 / looks**0.5, 0.5)  # which stands above the speckle and the ambient noise's own lobes
    loudest = faintest * log_uniform(rng, *setting.loudest)
    quietest = max(faintest, loudest / log_uniform(rng, 1.5, setting.loudest[1] ** 0.5))
    intermittent, fades = rng.random() < setting.intermittent, rng.random() < setting.fading
    levels, sounding = np.zeros(presence.shape, np.float32), np.zeros(presence.shape, bool)
    for index, present in enumerate(presence):
        peak = log_uniform(rng, quietest, loudest) * max(30 / (present.sum() + 5), 1)
        shows = showing(rng, height, rng.uniform(0.3, 0.9) if intermittent else 1) & (present > 0.05)
        gain = rng.uniform(0, 0.7) * wander(rng, height, log_uniform(rng, 5, 80))
        gain += rng.normal(0, rng.random() ** 2 * (1.5 if intermittent else 0.6), height)
        levels[index] = peak * present * shows * np.exp(gain) * (2 if intermittent else 1)
        if fades:  # paths by the surface and the bottom interfere
            levels[index] *= wander(rng, height, log_uniform(rng, 6, 40)) ** 2 + log_uniform(rng, 0.01, 0.3)
        sounding[index] = bridged(shows & (present * peak > 0.5 * faintest))
    return levels, sounding


def _gaussian(rng: Generator, *shape: int) -> np.ndarray:
    """Circular complex noise of unit power."""
    return rng.standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0] * np.float32(0.5**0.5)


def _power(amplitude: np.ndarray) -> np.ndarray:
    return amplitude.real**2 + amplitude.imag**2


def _noise_mixing(rng: Generator, array: SensorArray) -> np.ndarray:
    """(FREQUENCIES, inputs, sensors): from independent inputs to ambient noise and the sensors' own."""
    sensors = len(array.positions)
    around = np.linspace(0, 2 * np.pi, _AMBIENT_WAVES, endpoint=False) + rng.uniform(0, 2 * np.pi)
    directivity = np.exp(rng.uniform(0, 0.6) * np.cos(around - rng.uniform(0, 2 * np.pi)))
    # Plane waves stand for a continuous field only where the beam is wider than their spacing.
    dense = array.beam > np.pi / _AMBIENT_WAVES
    share = rng.random() if dense else 0
    ambient = array.steering(around) * np.sqrt(share * directivity / directivity.sum())[:, None]
    own = np.broadcast_to(np.sqrt(1 - share) * np.eye(sensors), (FREQUENCIES, sensors, sensors))
    return np.concatenate([ambient, own] if dense else [own], 1).astype(np.complex64)


def _beam_power(
    rng: Generator, array: SensorArray, beams: np.ndarray, waves: np.ndarray, powers: np.ndarray, looks: float
) -> tuple[np.ndarray, np.ndarray]:
    """The power in each beam, (FREQUENCIES, rows, beams), and at a sensor, (FREQUENCIES, rows, 1).

    The bearings of the plane `waves` and their `powers` are (waves, rows).

    One snapshot is formed at each frequency. Blending their mean with its expectation leaves the variance of
    `looks` snapshots.
    """
    count, height = waves.shape
    errors = 1 + log_uniform(rng, 0.01, 0.2) * _gaussian(rng, len(array.shading))  # of the sensors' responses
    weights = (array.steering(beams).conj() * (array.shading * errors).astype(np.complex64)).swapaxes(1, 2)
    mixing = _noise_mixing(rng, array)
    noise_beams = mixing @ weights
    noise_pattern = _power(noise_beams).sum(1, keepdims=True)  # (FREQUENCIES, 1, beams)
    noise = np.exp(log_uniform(rng, 0.01, 0.5) * wander(rng, height, log_uniform(rng, 0.5, 50)))
    for burst in spans(rng, height, 40, 1, 5) if rng.random() < _NOISE_BURSTS else ():
        noise[burst] *= log_uniform(rng, 1.5, 20)
    expected = noise_pattern * noise[:, None]
    snapshot = (_gaussian(rng, FREQUENCIES, height, mixing.shape[1]) * np.sqrt(noise)[:, None]) @ noise_beams

    # Each source has a spectrum of its own, which changes from row to row.
    spectra = rng.normal(0, 0.7, (count, FREQUENCIES, 1))
    spectra = np.exp(spectra + rng.normal(0, rng.random() ** 2, (count, FREQUENCIES, height)))
    spectra = (spectra / spectra.mean((1, 2), keepdims=True) * powers[:, None]).astype(np.float32)
    spectra *= noise_pattern.mean()
    for bearings, spectrum in zip(waves, spectra, strict=True):
        response = (array.steering(bearings) * np.sqrt(spectrum)[..., None]) @ weights
        expected += _power(response)
        snapshot += _gaussian(rng, FREQUENCIES, height, 1) * response
    blend = np.float32((FREQUENCIES / looks) ** 0.5)
    return (1 - blend) * expected + blend * _power(snapshot), (spectra.sum(0) + noise)[..., None]


def _normalised(power: np.ndarray, received: np.ndarray, normalisation: str) -> np.ndarray:
    if normalisation == "whitened":  # each frequency counts alike, as in the phase transform
        return (power / received).mean(0)
    power = power.mean(0)
    if normalisation == "coherence":
        return power / received.mean(0)
    return power / power.max(1, keepdims=True) if normalisation == "by row" else power
