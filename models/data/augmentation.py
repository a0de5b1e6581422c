"""Random changes to training samples. All randomness comes from the generator that is passed in."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ..io.classes import IGNORE

NOISE_LEVEL = 0.05  # the seabed paper's variance of speckle and Gaussian noise, and share of salt and pepper
_PATCHES = 256


@dataclass(frozen=True)
class Augmentation:
    """
    Attributes:
        crop: the height and width of a random window.
        on_target: the share of windows that are placed to hold a labelled pixel.
        on_clutter: the share of the other windows that are placed on a bright spot.
        turn: a window is turned by up to this many degrees.
        zoom: each axis of a window is stretched or shrunk by up to this factor.
        gain: brightness is raised or lowered by up to this factor.
        flip: mirror either axis, each half of the time.
        noise: add one of the seabed paper's three kinds of noise.
    """

    crop: tuple[int, int] | None = None
    on_target: float = 0.5
    on_clutter: float = 0.0
    turn: float = 0.0
    zoom: float = 1.0
    gain: float = 1.0
    flip: bool = False
    noise: bool = False

    def __call__(
        self, image: np.ndarray, labels: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.crop:
            image, labels = self._window(image, labels, rng)
        if self.gain != 1:
            image = image * self.gain ** rng.uniform(-1, 1)
        if self.flip:
            mirror = tuple(slice(None, None, 1 if rng.random() < 0.5 else -1) for _ in range(2))
            image, labels = image[mirror], labels[mirror]
        if self.noise:
            image = add_noise(image, rng)
        return image, labels

    def _window(
        self, image: np.ndarray, labels: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        size, anchor = np.array(self.crop), self._anchor(image, labels, rng)
        place = rng.integers(size // 4, size - size // 4)
        corner = np.clip(anchor - place, 0, (image.shape - size).clip(0))
        angle = np.radians(rng.uniform(-self.turn, self.turn))
        rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        matrix = rotation * self.zoom ** rng.uniform(-1, 1, 2)
        offset = anchor - matrix @ (anchor - corner)

        def warp(pixels: np.ndarray) -> np.ndarray:
            # The nearest pixel, because interpolation smooths speckle, and real tiles then look unfamiliar.
            return ndimage.affine_transform(pixels, matrix, offset, self.crop, order=0, mode="reflect")

        return warp(image), warp(labels)

    def _anchor(self, image: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The pixel that a window must hold."""
        if rng.random() < self.on_target and len(
            labelled := np.flatnonzero((labels > 0) & (labels != IGNORE))
        ):
            return np.array(np.unravel_index(rng.choice(labelled), labels.shape))
        return _bright_spot(image, rng) if rng.random() < self.on_clutter else rng.integers(image.shape)


def add_noise(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Speckle, Gaussian or salt-and-pepper noise, chosen at random, as MATLAB's imnoise defines them."""
    kind = rng.integers(3)
    if kind == 0:
        noisy = image * (1 + (12 * NOISE_LEVEL) ** 0.5 * (rng.random(image.shape, np.float32) - 0.5))
    elif kind == 1:
        noisy = image + NOISE_LEVEL**0.5 * rng.standard_normal(image.shape, np.float32)
    else:
        draw = rng.random(image.shape, np.float32)
        noisy = np.where(draw < NOISE_LEVEL, draw < NOISE_LEVEL / 2, image)
    return noisy.clip(0, 1)


def _bright_spot(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The place of the brightest of some random patches: a rock, a bank or a wake, if the image has one."""
    places = rng.integers(image.shape, size=(_PATCHES, 2))
    rows, columns = (places[:, axis, None] + np.arange(-2, 3) for axis in range(2))
    patches = image.take(rows[:, :, None] * image.shape[1] + columns[:, None], mode="clip")
    return places[patches.sum(axis=(1, 2)).argmax()]
