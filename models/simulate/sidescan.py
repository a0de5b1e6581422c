"""Side-scan crops of a closed cylinder lying on mud or sand.

Each row is a ping. Rays from the towfish meet a height field, which scatters by Lambert's law. Each echo is
drawn at the ground range that a flat seabed would give it, so the cylinder leans toward the sonar and its
shadow falls away from it. Lengths are in metres.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

BACKGROUND, HIGHLIGHT, SHADOW = range(3)
PIXEL = 0.07
LENGTH, RADIUS = 2.0, 0.25
SIDES = (20, 100)  # of a crop, in pixels

_RAYS_ALONG, _RAYS_ACROSS = 3, 4  # in a pixel
_LOOKS = 4  # independent speckle samples averaged in a pixel
_BEAMWIDTH = np.radians(0.3)
_WHITE = 20.0  # the echo power drawn as 255


@dataclass(frozen=True)
class Seabed:
    backscatter: float  # relative to the cylinder's
    ripple_height: float  # crest to trough


SEABEDS = {"mud": Seabed(0.8, 0.0), "sand": Seabed(3.0, 0.05)}


@dataclass(frozen=True)
class Scene:
    altitude: float
    ground_range: float  # to the cylinder's centre
    aspect: float  # radians from the track to the cylinder's axis: 0 is broadside


def simulate_crop(seabed: str, index: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """The uint8 image and class map of one crop, on the port or the starboard side."""
    rng = np.random.default_rng([seed, list(SEABEDS).index(seabed), index])
    scene = Scene(altitude=rng.uniform(8, 10), ground_range=rng.uniform(12, 45), aspect=rng.uniform(0, np.pi))
    image, labels = render(scene, SEABEDS[seabed], rng)
    return (image, labels) if rng.random() < 0.5 else (image[:, ::-1], labels[:, ::-1])


def render(scene: Scene, seabed: Seabed, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A crop around highlight and shadow, with range growing to the right."""
    edges, y = _frame(scene, rng)
    # Rays start before the crop and end after it, because echoes move and ripples cast shadows into it.
    step = PIXEL / _RAYS_ACROSS
    x = np.arange(edges[0] - 8 * PIXEL + step / 2, edges[-1] + 2 * PIXEL, step)
    top = _cylinder(x - scene.ground_range, y, scene.aspect)
    on_target = top > 0
    z = np.where(on_target, top, _ripples(x, y, seabed.ripple_height, rng))

    # A point is lit if the ray to it is flatter than the rays to all nearer points.
    dip = (scene.altitude - z) / x
    horizon = np.minimum.accumulate(dip, axis=1)
    flat_share = scene.altitude * step / x**2
    beam_share = -np.diff(horizon, axis=1, prepend=horizon[:, :1])
    apparent = np.sqrt(x**2 + (scene.altitude - z) ** 2 - scene.altitude**2)

    # Time-varied gain divides out what a flat seabed would return.
    slope_y, slope_x = np.gradient(z, PIXEL / _RAYS_ALONG, step)
    facing = (slope_x + dip).clip(0) / np.sqrt(1 + slope_x**2 + slope_y**2) / (scene.altitude / x)
    echo = np.where(on_target, 1, seabed.backscatter) * facing * beam_share / flat_share
    power = _draw(echo / _RAYS_ACROSS, apparent, edges).reshape(-1, _RAYS_ALONG, len(edges) - 1).mean(axis=1)

    centre = np.s_[_RAYS_ALONG // 2 :: _RAYS_ALONG]
    on_target, dip, apparent = on_target[centre], dip[centre], apparent[centre]
    lit = on_target & (beam_share[centre] > 0)
    hidden = dip > np.minimum.accumulate(np.where(on_target, dip, np.inf), axis=1)
    return _display(power, scene, rng), _label(apparent, lit, hidden, edges)


def _frame(scene: Scene, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The ground ranges of the column edges, and the rays' positions along the track, as a column."""
    sin, cos = abs(np.sin(scene.aspect)), abs(np.cos(scene.aspect))
    across, along = LENGTH / 2 * sin + RADIUS * cos, LENGTH / 2 * cos + RADIUS * sin
    near = scene.ground_range - across - 2 * RADIUS * scene.altitude / scene.ground_range
    far = (scene.ground_range + across) * scene.altitude / (scene.altitude - 2 * RADIUS)

    def with_margins(low: float, high: float) -> np.ndarray:
        tight = (high - low) / PIXEL
        pixels = int(np.clip(tight + rng.uniform(8, 20), *SIDES))
        return low + (np.arange(pixels + 1) - (pixels - tight) * rng.uniform(0.3, 0.7)) * PIXEL

    rays = with_margins(-along, along)[:-1, None] + (np.arange(_RAYS_ALONG) + 0.5) * PIXEL / _RAYS_ALONG
    return with_margins(near, far), rays.reshape(-1, 1)


def _cylinder(x: np.ndarray, y: np.ndarray, aspect: float) -> np.ndarray:
    """The height of the cylinder's upper surface, and 0 beside it."""
    axial = x * np.sin(aspect) + y * np.cos(aspect)
    rise = RADIUS**2 - (x * np.cos(aspect) - y * np.sin(aspect)) ** 2
    return np.where((rise > 0) & (abs(axial) < LENGTH / 2), RADIUS + np.sqrt(rise.clip(0)), 0)


def _ripples(x: np.ndarray, y: np.ndarray, height: float, rng: np.random.Generator) -> np.ndarray:
    """Parallel crests 0.6–1.2 m apart that meander."""
    if not height:
        return np.zeros(1)
    x, y = x.astype(np.float32), y.astype(np.float32)  # whose sines take a tenth of the time
    heading, phase, bend = rng.uniform(0, 2 * np.pi, 3).astype(np.float32)
    across, along = x * np.cos(heading) + y * np.sin(heading), y * np.cos(heading) - x * np.sin(heading)
    meander = np.sin(2 * np.pi * along / rng.uniform(1.5, 3) + bend)
    return height / 2 * np.sin(2 * np.pi * across / rng.uniform(0.6, 1.2) + phase + meander)


def _draw(echo: np.ndarray, apparent: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Sums each ping's echoes by column, sharing an echo between the two nearest."""
    rows, width = len(echo), len(edges) + 2  # the columns beyond the crop collect what falls outside it
    position = ((apparent - edges[0]) / PIXEL + 0.5).clip(0, width - 2)
    column = position.astype(int)
    cell, beyond = (column + width * np.arange(rows)[:, None]).ravel(), (echo * (position - column)).ravel()
    power = np.bincount(cell, echo.ravel() - beyond, rows * width) + np.bincount(
        cell + 1, beyond, rows * width
    )
    return power.reshape(rows, width)[:, 1:-2]


def _label(apparent: np.ndarray, lit: np.ndarray, hidden: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Highlight spans the echoes of the cylinder. Shadow runs on to the last point that it hides."""
    first = apparent.min(axis=1, where=lit, initial=np.inf, keepdims=True)
    last = apparent.max(axis=1, where=lit, initial=-np.inf, keepdims=True)
    shadow_end = apparent.max(axis=1, where=hidden, initial=-np.inf, keepdims=True)
    centres = edges[:-1] + PIXEL / 2
    spans = [centres < first - PIXEL / 2, centres <= last, centres <= shadow_end]
    return np.select(spans, [BACKGROUND, HIGHLIGHT, SHADOW], BACKGROUND).astype(np.uint8)


def _display(power: np.ndarray, scene: Scene, rng: np.random.Generator) -> np.ndarray:
    """8-bit amplitude after the beam's blur, receiver noise (amplified with range) and speckle."""
    footprint = scene.ground_range * _BEAMWIDTH / PIXEL
    blurred = ndimage.gaussian_filter(power, (footprint / 2.355, 0.5), mode="nearest")
    noise = 0.1 + 0.2 * (scene.ground_range / 45) ** 2
    speckled = (blurred + noise) * rng.gamma(_LOOKS, 1 / _LOOKS, power.shape)
    return (255 * np.sqrt(speckled / _WHITE).clip(0, 1)).round().astype(np.uint8)
