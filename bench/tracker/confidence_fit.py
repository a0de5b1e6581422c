"""`python -m bench.tracker.confidence_fit`: fit `tracking/confidence.json` on simulation."""

import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer
from scipy.optimize import minimize
from scipy.special import expit

from btrkernels.models import Detector
from btrkernels.models.data.simulated import paper_scene
from btrkernels.models.inference.sampling import reduced, reduced_width
from btrkernels.models.simulate.scenes import Scene, simulate_scene
from btrkernels.models.simulate.scenes.draws import one_of
from btrkernels.models.tracking import confidence
from btrkernels.models.tracking.association.gaps import whole_paths
from btrkernels.models.tracking.association.linking import link
from btrkernels.models.tracking.detection import SHIPPED_WEIGHTS
from btrkernels.models.tracking.follower import MAX_GAP
from btrkernels.models.tracking.peaks import OPEN_PERIOD, Peaks
from btrkernels.models.tracking.scoring import Points, compare

SHAPE = (320, 256)
_STREAM = 1000  # apart from the scenes that are trained on and scored
_LARGE = (512, 768)  # noise is met in large records
_SCENES: dict[Callable[[np.random.Generator], Scene], float] = {
    lambda rng: simulate_scene(rng, *SHAPE): 0.8,
    lambda rng: paper_scene(rng, *_LARGE): 0.1,
    lambda rng: simulate_scene(rng, *_LARGE, targets=0): 0.1,
}


class Sample(NamedTuple):
    """A scene's peaks, and its truth in degrees of a circle on which the network's columns are even."""

    peaks: Peaks
    true: Points
    period: float
    degrees_per_column: float
    cells: int


def samples(detector: Detector, count: int) -> Iterator[Sample]:
    for index in range(count):
        rng = np.random.default_rng([_STREAM, index])
        scene = one_of(rng, _SCENES)(rng)
        width, circle = reduced_width(scene.image), 360 if scene.wrap else 180
        targets, rows = scene.sounding.nonzero()
        true = Points.of(targets, rows, (scene.columns[targets, rows] + 0.5) * circle / scene.image.shape[1])
        peaks = detector(reduced(scene.image, width), scene.wrap)
        yield Sample(
            peaks, true, width if scene.wrap else OPEN_PERIOD, circle / width, len(scene.image) * width
        )


def judged(sample: Sample) -> list[tuple[Peaks, np.ndarray]]:
    """Each candidate track, and which of its points are right. Its own peaks are matched first."""
    peaks, true, period, step, _ = sample
    paths = whole_paths(link([], peaks, period, MAX_GAP)[1], peaks, period)
    every, lengths = Peaks.joined(paths), [len(path) for path in paths]
    found = Points.of(np.arange(len(paths)).repeat(lengths), every.rows, (every.columns + 0.5) * step)
    right = np.zeros(len(every), bool)
    for turn in (np.flatnonzero(every.unseen == 0), np.flatnonzero(every.unseen > 0)):
        match = compare(found[turn], true, confidence.TOLERANCE * step, complete=True, seconds_per_row=1)
        right[turn[match.source[match.right]]] = True
        true = match.true[~match.recalled]
    return list(zip(paths, np.split(right, np.cumsum(lengths)), strict=False))


def _logistic(features: list[dict[str, np.ndarray]], outcomes: np.ndarray) -> dict[str, float]:
    """By maximum likelihood, with a unit Gaussian prior."""
    design = np.concatenate([np.column_stack(list(each.values())) for each in features])

    def cost(weights: np.ndarray) -> tuple[float, np.ndarray]:
        odds = design @ weights
        loss = np.logaddexp(0, odds).sum() - odds @ outcomes + weights @ weights / 2
        return loss, (expit(odds) - outcomes) @ design + weights

    weights = minimize(cost, np.zeros(design.shape[1]), jac=True).x
    return dict(zip(features[0], weights.round(3).tolist(), strict=True))


def fitted(scenes: Iterable[Sample]) -> dict[str, dict[str, float]]:
    """A track is real if most of what it heard is right. Points are fitted on the tracks that are kept."""
    candidates, features = [], []
    for sample in scenes:
        found = judged(sample)
        traffic = confidence.traffic_of((path for path, _ in found), sample.cells)
        candidates += found
        features += [confidence.track_features(path, traffic) for path, _ in found]
    real = np.array([confidence.heard(path) @ (right - 0.5) > 0 for path, right in candidates])
    of_tracks = _logistic(features, real)
    kept = [
        candidate
        for candidate, each in zip(candidates, features, strict=True)
        if confidence.probability(of_tracks, each) > confidence.LIKELY_TRACK
    ]
    outcomes = np.concatenate([right for _, right in kept])
    return {"track": of_tracks, "point": _logistic([confidence.point_features(p) for p, _ in kept], outcomes)}


def main(
    model: Annotated[Path, typer.Option(help="A run's folder or a checkpoint.")] = SHIPPED_WEIGHTS,
    scenes: Annotated[int, typer.Option(min=1)] = 800,
) -> None:
    coefficients = fitted(samples(Detector(model), scenes))
    confidence.COEFFICIENTS.write_text(json.dumps(coefficients, indent=2) + "\n")


if __name__ == "__main__":
    typer.run(main)
