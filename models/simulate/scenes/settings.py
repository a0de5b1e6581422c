"""The places where arrays are used. Each has its usual arrays, sources and processing."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Setting:
    """All but `loudest` are shares of this setting's scenes."""

    shapes: Mapping[str, float]  # of the array
    normalisations: Mapping[str, float]
    loudest: tuple[float, float]  # the range of the greatest power, against the faintest that can be found
    decibels: float  # beyond those that any record is shown in
    narrowband: float
    still: float  # sources hardly move
    events: float  # all of them are brief
    intermittent: float
    fading: float
    reverberant: float
    neighbours: float  # two come within a beam's width or so


SHIPS = Setting(
    shapes={"line": 0.85, "ring": 0.15},
    normalisations={"none": 0.85, "coherence": 0.04, "whitened": 0.04, "by row": 0.07},
    loudest=(4, 10_000),
    decibels=0.5,
    narrowband=0.5,
    still=0.08,
    events=0.04,
    intermittent=0.1,
    fading=0.35,
    reverberant=0.03,
    neighbours=0.15,
)
TALKERS = Setting(
    shapes={"line": 0.15, "ring": 0.6, "scatter": 0.25},
    normalisations={"none": 0.15, "coherence": 0.1, "whitened": 0.7, "by row": 0.05},
    loudest=(1.5, 100),
    decibels=0,
    narrowband=0,
    still=0.7,
    events=0.05,
    intermittent=0.9,
    fading=0.1,
    reverberant=0.6,
    neighbours=0.5,
)
ARRIVALS = Setting(  # of infrasound and seismic waves, at a few sensors far apart
    shapes={"ring": 0.2, "scatter": 0.8},
    normalisations={"none": 0.25, "coherence": 0.65, "whitened": 0.1},
    loudest=(1.5, 200),
    decibels=0,
    narrowband=0.05,
    still=0.8,
    events=0.45,
    intermittent=0.15,
    fading=0.2,
    reverberant=0.1,
    neighbours=0.05,
)
SETTINGS = {SHIPS: 0.6, TALKERS: 0.24, ARRIVALS: 0.16}
