"""Arrays of sensors, and the bearings at which their beams are shown. Lengths are in wavelengths."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from .draws import log_uniform, one_of
from .settings import Setting

FREQUENCIES = 6  # that stand for the band

# Shares of the arrays.
_LINE_VIEWS = {"half": 0.6, "cosine": 0.3, "circle": 0.1}  # on the circle, each target has a mirror image
_SHADED, _UNDERSAMPLED = 0.2, 0.2


class SensorArray(NamedTuple):
    positions: np.ndarray  # (sensors,) complex, at the highest frequency; a line lies along the real axis
    shading: np.ndarray  # (sensors,), with a sum of 1
    frequencies: np.ndarray  # (FREQUENCIES,), as shares of the highest
    view: str  # a key of _LINE_VIEWS

    @property
    def is_line(self) -> bool:
        return not self.positions.imag.any()

    @property
    def beam(self) -> float:
        """The main lobe's sigma in radians, at broadside: 1 / (√2 · wavenumber · rms extent)."""
        extent = np.sqrt(self.shading @ np.abs(self.positions) ** 2 / (1 if self.is_line else 2))
        return float(1 / (2**0.5 * 2 * np.pi * np.sqrt(np.mean(self.frequencies**2)) * extent))

    @property
    def span(self) -> float:
        """The view's width, in radians at broadside."""
        return {"half": np.pi, "cosine": 2.0, "circle": 2 * np.pi}[self.view]

    def steering(self, bearings: np.ndarray) -> np.ndarray:
        """(FREQUENCIES, *bearings.shape, sensors): each sensor's phase for a plane wave from each bearing."""
        lead = (np.exp(-1j * bearings)[..., None] * self.positions).real.astype(np.float32)
        phase = np.multiply.outer((2 * np.pi * self.frequencies).astype(np.float32), lead)
        return np.stack([np.cos(phase), np.sin(phase)], -1).view(np.complex64)[..., 0]

    def beams(self, width: int) -> np.ndarray:
        """The bearing of each of `width` columns."""
        if self.view == "cosine":
            return np.arccos(np.linspace(1, -1, width))
        return np.linspace(0, self.span, width, endpoint=self.view == "half")

    def columns(self, bearings: np.ndarray, width: int) -> np.ndarray:
        """Where `bearings` show. A line cannot tell its sides apart."""
        if self.view == "circle":
            return (bearings * width / self.span + 0.5) % width - 0.5
        along = np.cos(bearings)
        return (width - 1) * ((1 - along) / 2 if self.view == "cosine" else np.arccos(along) / np.pi)


def draw_array(rng: Generator, setting: Setting) -> SensorArray:
    shape = one_of(rng, setting.shapes)
    lowest = rng.uniform(0.8, 1) if rng.random() < setting.narrowband else rng.uniform(0.05, 0.8)
    frequencies = lowest + (1 - lowest) * (np.arange(FREQUENCIES) + rng.random(FREQUENCIES)) / FREQUENCIES
    # Past half a wavelength, grating lobes come into view. Only a wide band tells them from the main lobe.
    coarse = lowest < 0.5 and rng.random() < _UNDERSAMPLED
    spacing = rng.uniform(0.5, 1.1) if coarse else 0.5 - 0.25 * rng.random() ** 2
    if shape == "line":
        count = round(log_uniform(rng, 7, 36))
        places = np.linspace(-0.5, 0.5, count)
        taper = rng.uniform(0.2, 0.9) if rng.random() < _SHADED else 0
        shading = 1 + taper * np.cos(2 * np.pi * places)
        positions = places * (count - 1) * spacing + 0j
        return SensorArray(positions, shading / shading.sum(), frequencies, one_of(rng, _LINE_VIEWS))
    count = round(log_uniform(rng, 4, 20 if shape == "ring" else 9, skew=1.5))
    angles, radii = 2 * np.pi * (np.arange(count) / count + rng.random()), np.ones(count)
    radius = spacing * count / (2 * np.pi)
    if shape == "scatter":
        angles, radii = angles + rng.normal(0, 2 / count, count), rng.uniform(0.3, 1.3, count)
        radius *= log_uniform(rng, 1, 1 + 5 * (1 - lowest))
    positions = radius * radii * np.exp(1j * angles)
    return SensorArray(positions - positions.mean(), np.full(count, 1 / count), frequencies, "circle")
