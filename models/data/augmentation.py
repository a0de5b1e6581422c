"""Random changes to training samples. All randomness comes from the generator that is passed in."""

from dataclasses import dataclass

import numpy as np

from .pictures import resample

NOISE_LEVEL = 0.05  # the seabed paper's variance of speckle and Gaussian noise, and share of salt and pepper


@dataclass(frozen=True)
class Augmentation:
    """
    Attributes:
        crop: the height and width of a random window.
        on_target: the share of windows that are placed to hold a labelled pixel.
        zoom: each axis of a window is stretched or shrunk by up to this factor.
        gain: brightness is raised or lowered by up to this factor.
        flip: mirror either axis, each half of the time.
        noise: add one of the seabed paper's three kinds of noise.
    """

    crop: tuple[int, int] | None = None
    on_target: float = 0.5
    zoom: float = 1.0
    gain: float = 1.0
    flip: bool = False
    noise: bool = False

    def __call__(
        self, image: np.ndarray, labels: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.crop:
            size = np.ceil(self.crop * self.zoom ** rng.uniform(-1, 1, 2)).astype(int)
            image, labels = _random_window(image, labels, size, rng.random() < self.on_target, rng)
            image, labels = resample(image, self.crop), resample(labels, self.crop)
        if self.gain != 1:
            image = image * self.gain ** rng.uniform(-1, 1)
        if self.flip:
            mirror = tuple(slice(None, None, 1 if rng.random() < 0.5 else -1) for _ in range(2))
            image, labels = image[mirror], labels[mirror]
        if self.noise:
            image = add_noise(image, rng)
        return image, labels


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


def _random_window(
    image: np.ndarray, labels: np.ndarray, size: np.ndarray, on_target: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    if (shortfall := (size - image.shape).clip(0)).any():
        padding = [(0, missing) for missing in shortfall]
        image, labels = np.pad(image, padding, "symmetric"), np.pad(labels, padding, "symmetric")
    last = image.shape - size
    corner = rng.integers(last + 1)
    if on_target and len(labelled := np.flatnonzero(labels > 0)):
        pixel = np.unravel_index(rng.choice(labelled), labels.shape)
        corner = np.clip(pixel - rng.integers(size), 0, last)
    window = np.s_[corner[0] : corner[0] + size[0], corner[1] : corner[1] + size[1]]
    return image[window], labels[window]
