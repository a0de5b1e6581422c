"""How targets move, in columns and rows, and when they sound."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.ndimage import gaussian_filter1d

from .draws import log_uniform, one_of, sign, span, spans, wander

# Shares of the scenes.
CASTS = {"empty": 0.08, "sparse": 0.54, "group": 0.13, "events": 0.15, "comb": 0.06, "crowd": 0.04}
_OWN_SHIP_TURNS = 0.3
# Shares of the targets.
_MOTIONS = {"fixed": 0.1, "drift": 0.33, "weave": 0.32, "pass": 0.25}
_COMPANION = 0.15
_STARTS_LATE = _ENDS_EARLY = 0.25
_FALLS_SILENT = 0.25
_LONE_EVENT = 0.08

_FASTEST = 5  # columns a row
_EVENT_ROWS = (8, 90)


class Sources(NamedTuple):
    paths: np.ndarray  # (targets, rows) columns, in view or not
    presence: np.ndarray  # (targets, rows): 1 while a target sounds, 0 in its silences, and fades between


def draw_sources(
    rng: Generator, shape: tuple[int, int], count: int | None, beam: float, cast: str | None = None
) -> Sources:
    """The targets of one scene, whose beams have a sigma of `beam` columns."""
    height, width = shape
    cast = cast or (one_of(rng, CASTS) if count is None else "sparse")
    if count is None:
        count = _count(rng, cast, shape, beam)
    own_rate = _own_turns(rng, height)
    paths, presence = np.zeros((2, count, height))
    leader = _path(rng, shape, own_rate, "pass" if cast == "group" else None)
    if cast == "comb":  # in view, and often nearly still
        leader = width / 2 + (leader - leader.mean()) * rng.random() ** 3
    spacing = log_uniform(rng, 1, 2.5) * (2 + 3 * beam)
    for index in range(count):
        brief = cast == "events" or (cast == "sparse" and rng.random() < _LONE_EVENT)
        if brief:
            paths[index], presence[index] = _event(rng, shape)
            continue
        presence[index] = 1 if cast == "comb" else lifetime(rng, height, long_lived=cast != "group")
        if cast == "comb":  # parallel lines, as of harmonics or a convoy
            paths[index] = leader + spacing * (index - count // 2)
        elif cast == "group":  # animals that pass the array one after another
            delayed = np.arange(height) * log_uniform(rng, 0.75, 1.35) + rng.normal(0, 20)
            paths[index] = _continued(leader, delayed) + rng.normal(0, 2 * spacing)
        elif index and rng.random() < _COMPANION:  # beside the last target, or parting from it
            apart = sign(rng) * log_uniform(rng, 1, 4) * (3 + 3 * beam)
            paths[index] = paths[index - 1] + apart * (1 + rng.normal(0, 1.5) * np.linspace(-1, 1, height))
        else:
            paths[index] = _path(rng, shape, own_rate)
    return Sources(paths, presence.astype(np.float32))


def _count(rng: Generator, cast: str, shape: tuple[int, int], beam: float) -> int:
    room = max(shape[1] / (3 + 3 * beam), 2)  # targets that fit side by side
    least, most = {
        "empty": (0, 0),
        "sparse": (1, min(room, 9)),
        "group": (2, min(room, 14)),
        "events": (1, min(room, 14) * max(shape[0] / 160, 1)),
        "comb": (min(room / 2, 8), min(1.5 * room, 28)),
        "crowd": (min(room, 8), min(room, 20)),
    }[cast]
    return int(log_uniform(rng, least, most + 1)) if most else 0


def _continued(path: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`path` at `rows`, running straight on past its ends."""
    inside = rows.clip(0, len(path) - 1)
    rate = np.where(rows < 0, path[1] - path[0], path[-1] - path[-2])
    return np.interp(inside, np.arange(len(path)), path) + rate * (rows - inside)


def _own_turns(rng: Generator, height: int) -> np.ndarray:
    """The bearing rate that the own ship's turns add to every target."""
    rate = np.zeros(height)
    for turn in spans(rng, height, 250, 10, 100) if rng.random() < _OWN_SHIP_TURNS else ():
        rate[turn] = sign(rng) * log_uniform(rng, 0.3, 3.5)
    return rate


def _path(
    rng: Generator, shape: tuple[int, int], own_rate: np.ndarray, motion: str | None = None
) -> np.ndarray:
    height, width = shape
    motion = motion or one_of(rng, _MOTIONS)
    if motion == "fixed":  # machinery on the own ship, which does not follow its turns
        rate = np.zeros(height)
    elif motion == "pass":  # fastest at the closest point of approach
        to_closest = (np.arange(height) - rng.uniform(0, height)) / log_uniform(rng, 8, 120)
        rate = own_rate + sign(rng) * log_uniform(rng, 0.2, _FASTEST) / (1 + to_closest**2)
    else:
        sway = log_uniform(rng, 0.05, 1) if motion == "weave" else 0.02
        speed = sign(rng) * log_uniform(rng, 0.02, 4, skew=1.2)
        rate = own_rate + speed + sway * wander(rng, height, log_uniform(rng, 10, 100))
    path = rate.cumsum()
    return path - path[rng.integers(height)] + rng.uniform(0, width - 1)


def _event(rng: Generator, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """The path and presence of a call, a burst or an arrival: short, and still or fast and curved."""
    height, width = shape
    rows = span(rng, height, *_EVENT_ROWS)
    presence = np.zeros(height)
    presence[rows] = 1
    speed = log_uniform(rng, 0.02, _FASTEST / 1.5, skew=0.45)
    rate = speed * (rng.normal(0, 0.7) + 0.7 * wander(rng, height, log_uniform(rng, 4, 30)))
    path = rate.clip(-1.5 * _FASTEST, 1.5 * _FASTEST).cumsum()
    middle = min((rows.start + rows.stop) // 2, height - 1)
    return path - path[middle] + rng.uniform(0, width - 1), presence


def lifetime(rng: Generator, height: int, long_lived: bool = True) -> np.ndarray:
    """1 while a source sounds and 0 before, after and in its long silences, with fades between."""
    presence = np.ones(height, np.float32)
    if rng.random() < (_STARTS_LATE if long_lived else 0.5):
        presence[: rng.integers(max(height - 30, 1))] = 0
    if rng.random() < (_ENDS_EARLY if long_lived else 0.5):
        presence[rng.integers(min(int(presence.argmax()) + 30, height), height + 1) :] = 0
    for silence in spans(rng, height, 120, 12, 100) if rng.random() < _FALLS_SILENT else ():
        presence[silence] = 0
    return gaussian_filter1d(presence, log_uniform(rng, 0.3, 10, skew=1.5))


def showing(rng: Generator, height: int, duty: float) -> np.ndarray:
    """The rows, a share `duty` of all, in which a present target shows: singly, or in pings or bouts."""
    rhythm = one_of(rng, {"singly": 0.35, "pings": 0.1, "bouts": 0.55})
    if rhythm == "singly":
        return rng.random(height) < duty
    lengths = rng.integers(2, 5) if rhythm == "pings" else rng.geometric(1 / log_uniform(rng, 1.5, 8), height)
    return rng.random(height).repeat(lengths)[:height] < duty
