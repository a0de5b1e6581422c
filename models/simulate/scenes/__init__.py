"""The simulation that trains the shipped tracker: many arrays, seas, targets and displays.

A scene comes from a beamformer on simulated sensors, or is drawn as power or as counts of detections. The
ranges are wide on purpose, to hold real records somewhere inside them. None is fitted to a real record.
"""

from numpy.random import Generator

from .beamformer import beamformed_scene
from .display import displayed, enlarged
from .drawn import WIDEST_BEAM, count_scene, power_scene
from .scene import Scene

__all__ = ["KINDS", "Scene", "simulate_scene"]

KINDS = {"beamformed": 0.46, "power": 0.22, "counts": 0.28, "enlarged": 0.04}  # shares of the scenes
_GREATEST_ZOOM = (2.5, 4)  # of an enlarged picture, in time and in bearing


def simulate_scene(
    rng: Generator,
    height: int,
    width: int,
    targets: int | None = None,
    *,
    kind: str | None = None,
    any_width: bool = False,
) -> Scene:
    """One random scene, of one of `KINDS`, with a random number of targets unless told how many.

    With `any_width`, a beamformer's scene has the few columns to a beam at which the tracker reads a record,
    and so a width of its own.
    """
    kind = kind or rng.choice(list(KINDS), p=list(KINDS.values()))
    if kind == "beamformed":
        return displayed(rng, beamformed_scene(rng, height, None if any_width else width, targets))
    if kind == "counts":
        return displayed(rng, count_scene(rng, (height, width), targets), may_clip=False)
    if kind == "power":
        return displayed(rng, power_scene(rng, (height, width), targets))
    zoom = rng.uniform(1, _GREATEST_ZOOM)
    small = (int(height / zoom[0]) + 1, int(width / zoom[1]) + 1)
    scene = displayed(rng, power_scene(rng, small, targets, WIDEST_BEAM / zoom[1]))
    return enlarged(scene, zoom, (height, width), smooth=rng.random() < 0.5)
