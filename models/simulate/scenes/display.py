"""What happens to a record between the sensor and the file: scales, clipping, lost data and enlargement."""

import numpy as np
from numpy.random import Generator
from PIL import Image

from .draws import log_uniform, one_of, span, spans
from .scene import Scene

# Shares of the scenes.
_SCALES = {np.log: 0.55, np.sqrt: 0.15, np.positive: 0.3}  # dB, amplitude and power
_CLIPPED, _LOST_PINGS, _BLIND_SECTOR = 0.3, 0.15, 0.1


def on_any_scale(rng: Generator, power: np.ndarray) -> np.ndarray:
    return one_of(rng, _SCALES)(power)


def displayed(rng: Generator, scene: Scene, may_clip: bool = True) -> Scene:
    height, width = scene.image.shape
    image = _clipped(rng, scene.image) if may_clip and rng.random() < _CLIPPED else scene.image
    if rng.random() < _LOST_PINGS:
        image[rng.random(height) < log_uniform(rng, 0.01, 0.3)] = np.nan
        for rows in spans(rng, height, 200, 2, 25):
            image[rows] = np.nan
    if rng.random() < _BLIND_SECTOR:  # baffles and dead beams
        blind = span(rng, width, 1, max(width / 3, 1))
        image[:, blind] = np.nan
        scene = scene.within((scene.columns < blind.start - 0.5) | (scene.columns >= blind.stop - 0.5))
    return scene._replace(image=image)


def _clipped(rng: Generator, image: np.ndarray) -> np.ndarray:
    """In 8 bits, and cut off at each end like a screen."""
    sample = np.sort(image[::3, ::3], None)
    low, high, top = sample[(np.array([0.1, 0.9, 0.99]) * len(sample)).astype(int)]
    black = sample[int(len(sample) * (rng.uniform(0, 0.8) if rng.random() < 0.5 else 0))]
    white = top + (high - low or 1) * log_uniform(rng, 0.05, 8)
    return np.rint((image - black) * np.float32(255 / (white - black))).clip(0, 255)


def enlarged(scene: Scene, zoom: np.ndarray, shape: tuple[int, int], smooth: bool) -> Scene:
    """The scene as a picture with more pixels than the record had cells."""
    method = Image.Resampling.BILINEAR if smooth else Image.Resampling.NEAREST
    box = (0, 0, shape[1] / zoom[1], shape[0] / zoom[0])
    image = np.array(Image.fromarray(scene.image).resize(shape[::-1], method, box))
    rows = (np.arange(shape[0]) + 0.5) / zoom[0] - 0.5
    columns = np.array([np.interp(rows, np.arange(len(path)), path) for path in scene.columns])
    columns = (columns.reshape(-1, shape[0]) + 0.5) * zoom[1] - 0.5
    return Scene(image, columns, scene.sounding[:, np.rint(rows).astype(int)]).in_view()
