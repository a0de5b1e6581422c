"""The wide simulation that trains the shipped tracker: many arrays, seas, targets and displays.

Everything is in pixels. A scene is a set of targets over a clutter field; a sensor turns it into noisy
values, and a display rounds those to 8 bits.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from PIL import Image
from scipy.ndimage import gaussian_filter1d

MAX_TARGETS = 12
WIDEST_BEAM = 10  # the sigma of its main lobe


class Scene(NamedTuple):
    image: np.ndarray  # uint8
    empty: np.ndarray  # the same image without its targets
    lost: np.ndarray  # rows and sectors that hold no data, as a boolean image
    paths: np.ndarray  # (targets, rows): the true column, NaN where the target is absent or out of view

    @property
    def label(self) -> np.ndarray:
        label = np.zeros(self.image.shape, bool)
        present = np.isfinite(self.paths)
        label[present.nonzero()[1], np.rint(self.paths[present]).astype(int)] = True
        return label


def _log_uniform(rng: Generator, low: float, high: float, skew: float = 1) -> float:
    """A `skew` above 1 favours low values."""
    return low * (high / low) ** (rng.random() ** skew)


def _wander(rng: Generator, length: int, scale: float) -> np.ndarray:
    """A smooth random curve of unit variance that changes over about `scale` samples."""
    waves = rng.normal(0, 1 / scale, (4, 1)) * np.arange(length) + rng.uniform(0, 2 * np.pi, (4, 1))
    return np.sin(waves.astype(np.float32)).sum(0) * np.float32(0.5**0.5)


def _span(rng: Generator, length: int, shortest: float, longest: float) -> slice:
    size = round(_log_uniform(rng, shortest, longest))
    start = rng.integers(-size // 2, length)
    return slice(max(start, 0), max(start + size, 0))


def _own_turns(rng: Generator, height: int) -> np.ndarray:
    """The bearing rate that the own ship's turns add to every target."""
    rate = np.zeros(height)
    for _ in range(rng.poisson(height / 250) if rng.random() < 0.3 else 0):
        rate[_span(rng, height, 10, 100)] = rng.choice((-1, 1)) * _log_uniform(rng, 0.3, 3.5)
    return rate


def _path(rng: Generator, height: int, width: int, own_rate: np.ndarray) -> np.ndarray:
    kind = rng.choice(("fixed", "drift", "weave", "pass"), p=(0.08, 0.34, 0.33, 0.25))
    speed = rng.choice((-1, 1)) * _log_uniform(rng, 0.02, 4, skew=1.2)
    if kind == "fixed":  # machinery on the own ship, which does not follow its turns
        rate = np.zeros(height)
    elif kind == "pass":  # fastest at the closest point of approach
        to_closest = np.arange(height) - rng.uniform(0, height)
        rate = own_rate + np.sign(speed) * _log_uniform(rng, 0.2, 5) / (
            1 + (to_closest / _log_uniform(rng, 8, 120)) ** 2
        )
    else:
        sway = _log_uniform(rng, 0.05, 1) if kind == "weave" else 0.02
        rate = own_rate + speed + sway * _wander(rng, height, _log_uniform(rng, 10, 100))
    path = rate.cumsum()
    return path - path[rng.integers(height)] + rng.uniform(0, width - 1)


def _presence(rng: Generator, height: int) -> np.ndarray:
    """1 while a target sounds and 0 before, after and in its long silences, with fades between."""
    presence = np.ones(height, np.float32)
    if rng.random() < 0.25:
        presence[: rng.integers(max(height - 30, 1))] = 0
    if rng.random() < 0.25:
        presence[rng.integers(min(int(presence.argmax()) + 30, height), height + 1) :] = 0
    for _ in range(rng.poisson(height / 150) if rng.random() < 0.2 else 0):
        presence[_span(rng, height, 20, 70)] = 0
    return gaussian_filter1d(presence, _log_uniform(rng, 0.3, 10))


def _detections(rng: Generator, height: int, probability: float) -> np.ndarray:
    """The rows in which a present target shows: singly, in pings of one length, or in bouts of any."""
    kind = rng.random()
    if kind < 0.5:
        return rng.random(height) < probability
    lengths = rng.integers(2, 5) if kind < 0.65 else rng.geometric(1 / rng.uniform(1.5, 4), height)
    return rng.random(height).repeat(lengths)[:height] < probability


def _beam_pattern(offset: np.ndarray, sidelobes: float) -> np.ndarray:
    """Power at `offset` sigmas from a target: a Gaussian lobe, blended with an unshaded array's sinc²."""
    pattern = np.exp(-0.5 * np.minimum(offset**2, 60))
    if sidelobes:
        phase = np.abs(offset) * np.float32(1.18) + np.float32(1e-3)
        pattern += np.float32(sidelobes) * ((np.sin(phase) / phase) ** 2 - pattern)
    return pattern


def _targets(
    rng: Generator,
    shape: tuple[int, int],
    count: int,
    beam: float,
    faintest: float,
    sidelobes: float = 0,
    steady: float = 0.55,
) -> tuple[np.ndarray, np.ndarray]:
    """The summed signal and the paths.

    `faintest` is the peak that can just be followed in a target that shows in every row, and `steady` the
    share of targets that do.
    """
    height, width = shape
    columns = np.arange(width, dtype=np.float32)
    own_rate = _own_turns(rng, height)
    signal = np.zeros(shape, np.float32)
    paths = np.empty((count, height))
    loudest = _log_uniform(rng, 4, 1000, skew=2.5)
    breathing = rng.random() < 0.25  # the width changes from row to row
    # A line array's beams widen towards endfire.
    widening = np.exp(0.35 * _wander(rng, width, width / 2)) if rng.random() < 0.2 else np.ones(width)
    path = np.zeros(height)
    for index in range(count):
        if index and rng.random() < 0.15:  # a companion of the last target, beside it or parting from it
            apart = rng.choice((-1, 1)) * _log_uniform(rng, 1, 4) * (3 + 3 * beam)
            path = path + apart * (1 + rng.normal(0, 1.5) * np.linspace(-1, 1, height))
        else:
            path = _path(rng, height, width, own_rate)
        presence = _presence(rng, height)
        probability = 1 if rng.random() < steady else rng.uniform(0.2, 1)
        peak = faintest / probability * _log_uniform(rng, 1, loudest)
        fading = rng.uniform(0, 0.5) * _wander(rng, height, _log_uniform(rng, 5, 80))
        flicker = rng.normal(0, rng.random() ** 2, height)
        level = peak * presence * _detections(rng, height, probability) * np.exp(fading + flicker)
        jitter = rng.normal(0, rng.uniform(0, 0.4 + 0.3 * beam) if rng.random() < 0.35 else 0, height)
        sigma = beam * rng.uniform(0.8, 1.25) * (rng.uniform(0.5, 1.5, height) if breathing else 1)
        sigma = sigma * np.interp(path, columns, widening)
        if rng.random() < 0.5:  # integration smears a fast target along its row
            sigma = np.hypot(sigma, 0.29 * np.diff(path, prepend=path[0]))
        centre, sigma, level = np.array(np.broadcast_arrays(path + jitter, sigma, level), np.float32)[
            ..., None
        ]
        signal += level * _beam_pattern((columns - centre) / sigma, sidelobes)
        seen = (presence * peak * probability > 0.5 * faintest) & (presence > 0.05)
        paths[index] = np.where(seen & (path > -0.5) & (path < width - 0.5), path, np.nan)
    return signal, paths


def _clutter(rng: Generator, shape: tuple[int, int], beam: float) -> np.ndarray:
    """What is bright but no target, in units of the noise."""
    height, width = shape
    columns = np.arange(width, dtype=np.float32)
    field = np.zeros(shape, np.float32)
    if rng.random() < 0.45:  # directional ambient noise that drifts
        for _ in range(2):
            across = _wander(rng, width, _log_uniform(rng, 15, 100) + 8 * beam)
            field += np.outer(1 + 0.5 * _wander(rng, height, 60), across * _log_uniform(rng, 0.1, 4))
    for _ in range(rng.poisson(1 + width / 300) if rng.random() < 0.4 else 0):  # bands, some switching
        half_width = _log_uniform(rng, 1, 5) * (6 + 3 * beam)
        drift = rng.normal(0, 0.1) * np.arange(height, dtype=np.float32)[:, None] * (rng.random() < 0.3)
        offset = np.abs(columns - rng.uniform(0, width) - drift) / half_width
        band = np.exp(-np.minimum(offset ** rng.choice((2, 2, 4, 12)).item(), 30))
        field += band * (_presence(rng, height) * _log_uniform(rng, 0.4, 8))[:, None]
    if rng.random() < 0.3:  # the gain changes from row to row
        scale = _log_uniform(rng, 0.3, 40)
        field += _wander(rng, height, scale)[:, None] * _log_uniform(rng, 0.1, 2)
    for _ in range(rng.poisson(height / 40) if rng.random() < 0.3 else 0):  # interference rows
        sector = slice(None) if rng.random() < 0.6 else _span(rng, width, 10 + 8 * beam, width + 80)
        field[_span(rng, height, 1, 6), sector] += _log_uniform(rng, 1, 30)
    for _ in range(rng.poisson(field.size * _log_uniform(rng, 5e-5, 1e-3)) if rng.random() < 0.3 else 0):
        blip = _beam_pattern((columns - rng.uniform(0, width)) / (beam * _log_uniform(rng, 0.7, 3)), 0)
        field[_span(rng, height, 1, 5)] += blip * _log_uniform(rng, 2, 30)  # transients
    return field


def _blur(noise: np.ndarray, across: float, along: float) -> np.ndarray:
    """Overlapping beams and integration times make neighbouring pixels alike."""
    for axis, sigma in enumerate((along, across)):
        if sigma:
            noise = gaussian_filter1d(noise, sigma, axis, truncate=2.5, mode="wrap")
    return noise


def _sense_power(
    rng: Generator, shape: tuple[int, int], count: int, beam: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Beamformer output: (with targets, without, paths). Noise is added, or is speckle that scales."""
    across = beam * rng.uniform(0.4, 1) if rng.random() < (0.3 if beam < 3 else 0.6) else 0
    along = _log_uniform(rng, 0.4, 2) if rng.random() < 0.2 else 0
    independent_cells = max(1, 1.77 * beam / max(1, 3.5 * across)) / max(1, 3 * along)
    sidelobes = _log_uniform(rng, 0.03, 1, skew=0.5) if rng.random() < 0.35 else 0
    signal, paths = _targets(rng, shape, count, beam, 1.1 / independent_cells**0.5, sidelobes)
    signal, clutter = _blur(signal, 0, along), _clutter(rng, shape, beam)
    if rng.random() < 0.02:  # a drawing, with next to no noise
        empty = np.zeros(shape, np.float32)
        return np.rint(4 * signal), empty, paths
    if rng.random() < 0.4:
        noise = _blur(rng.standard_normal(shape, np.float32), across, along)
        empty = noise / noise.std() + clutter
        if rng.random() < 0.15:  # impulsive noise
            spikes = rng.integers(empty.size, size=int(empty.size * _log_uniform(rng, 1e-3, 0.04)))
            empty.flat[spikes] += rng.exponential(8, len(spikes))
        return empty + signal, empty, paths
    looks = 1 if rng.random() < 0.4 else _log_uniform(rng, 1, 100)  # one look has a Rayleigh amplitude
    speckle = _blur(rng.standard_gamma(looks, shape, np.float32), across, along) + np.float32(1e-6)
    contrast = speckle.std() / speckle.mean()
    ambient = _positive(contrast * clutter)
    empty = speckle * ambient
    signal *= contrast * np.sqrt(ambient) * (speckle if rng.random() < 0.5 else speckle.mean())
    total = empty + signal
    if rng.random() < 0.15:  # each row is shown against its own peak
        peaks = total.max(1, keepdims=True)
        total, empty = total / peaks, empty / peaks
    scale = (np.log, np.log, np.sqrt, np.positive)[rng.integers(4)]  # dB, amplitude or power
    return scale(total), scale(empty), paths


def _positive(change: np.ndarray) -> np.ndarray:
    """A gain that is `1 + change` for small changes and never reaches zero."""
    return change + np.hypot(change, np.float32(1))


def _sense_counts(
    rng: Generator, shape: tuple[int, int], count: int, beam: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Detections per cell, as a click or whistle detector reports them."""
    false_rate = _log_uniform(rng, 0.001, 2, skew=0.8)
    faintest = (0.2 + 1.1 * (false_rate * max(1, 2.5 * beam)) ** 0.5) / max(1, 2.5 * beam)
    signal, paths = _targets(rng, shape, count, beam, faintest, steady=0.3)
    ambient = _positive(_clutter(rng, shape, beam) * np.float32(min(0.6 / false_rate**0.5, 4)))
    if rng.random() < 0.4:  # a detector's false alarms favour some bearings
        ambient *= np.exp(_wander(rng, shape[1], _log_uniform(rng, 12, 60)) * rng.uniform(0.3, 1.2) - 0.5)
    empty = rng.poisson(false_rate * ambient)
    if rng.random() < 0.3:  # false detections come in bunches
        empty *= 1 + rng.standard_exponential(shape, np.float32).astype(int)
    total = empty.copy()
    near = signal > 1e-3
    total[near] += rng.poisson(signal[near])
    scale = np.sign if rng.random() < 0.12 else np.log1p
    return scale(total.astype(np.float32)), scale(empty.astype(np.float32)), paths


def _display(rng: Generator, values: np.ndarray, empty: np.ndarray, clip: bool) -> list[np.ndarray]:
    """Both in 8 bits: clipped at each end like a screen, or compressed so as to keep the order of floats."""
    if clip:
        sample = np.sort(empty[::3, ::3], None)
        black = sample[int(len(sample) * (rng.uniform(0, 0.9) if rng.random() < 0.5 else 0))]
        white = sample[-len(sample) // 100] + (empty.std() or 1) * _log_uniform(rng, 0.3, 40)
    else:
        middle, spread = empty.mean(), empty.std() + np.float32(1e-3)
        values, empty = (np.arcsinh((x - middle) / spread) for x in (values, empty))
        black, white = values.min(), values.max()
    gain = 255 / max(white - black, 1e-6)
    return [((x - black) * gain + 0.5).clip(0, 255).astype(np.uint8) for x in (values, empty)]


def _lost(rng: Generator, shape: tuple[int, int]) -> np.ndarray:
    height, width = shape
    lost = np.zeros(shape, bool)
    if rng.random() < 0.2:
        lost[rng.random(height) < _log_uniform(rng, 0.01, 0.3)] = True
        for _ in range(rng.poisson(height / 200)):
            lost[_span(rng, height, 2, 25)] = True
    if rng.random() < 0.12:  # baffles and dead beams
        lost[:, _span(rng, width, 1, max(width / 3, 1))] = True
    return lost


def _scene(rng: Generator, shape: tuple[int, int], targets: int, zoom: float = 1) -> Scene:
    counting = rng.random() < 0.33
    if counting:
        values, empty, paths = _sense_counts(rng, shape, targets, _log_uniform(rng, 0.35, 2.5))
    else:
        values, empty, paths = _sense_power(rng, shape, targets, _log_uniform(rng, 0.45, WIDEST_BEAM / zoom))
    image, empty = _display(rng, values, empty, clip=not counting and rng.random() < 0.45)
    lost = _lost(rng, shape)
    blind = np.asarray(lost.all(0))
    paths[blind[np.nan_to_num(paths).round().astype(int)]] = np.nan
    return Scene(image, empty, lost, paths)


def _enlarged(scene: Scene, zoom: np.ndarray, shape: tuple[int, int], smooth: bool) -> Scene:
    """The scene as a picture with more pixels than the record had cells."""
    method = Image.Resampling.BILINEAR if smooth else Image.Resampling.NEAREST
    box = (0, 0, shape[1] / zoom[1], shape[0] / zoom[0])
    image, empty = (np.array(Image.fromarray(x).resize(shape[::-1], method, box)) for x in scene[:2])
    lost = np.array(Image.fromarray(scene.lost).resize(shape[::-1], Image.Resampling.NEAREST, box))
    rows = (np.arange(shape[0]) + 0.5) / zoom[0] - 0.5
    paths = np.array([np.interp(rows, np.arange(len(path)), path) for path in scene.paths])
    paths = (paths.reshape(-1, shape[0]) + 0.5) * zoom[1] - 0.5
    return Scene(image, empty, lost, np.where(paths < shape[1] - 0.5, paths, np.nan))


def simulate_scene(rng: Generator, height: int, width: int, targets: int | None = None) -> Scene:
    """One random scene, with 0 to `MAX_TARGETS` targets unless told how many."""
    if targets is None:
        targets = 0 if rng.random() < 0.1 else int(_log_uniform(rng, 1, MAX_TARGETS + 1, skew=1.3))
    if rng.random() < 0.92:
        return _scene(rng, (height, width), targets)
    zoom = rng.uniform(1, (2.5, 3))
    scene = _scene(rng, (int(height / zoom[0]) + 1, int(width / zoom[1]) + 1), min(targets, 4), zoom[1])
    return _enlarged(scene, zoom, (height, width), smooth=rng.random() < 0.5)
