"""The probabilities that a track is real and that each of its points is right.

Each is a logistic function of a few features, fitted on simulation by `bench.tracker.confidence_fit`.
"""

import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.special import expit, logit

from .peaks import Peaks

COEFFICIENTS = Path(__file__).with_name("confidence.json")
TOLERANCE = 2.0  # columns, as the network reads them, within which a point is right

LIKELY_TRACK = 0.7  # the probability from which a track is kept
LIKELY_POINT = 0.4  # and a point of it: F1 is greatest at half of the F1 that can be reached

_NEARBY_ROWS = (9, 65)
_BEST_ROWS = 8
_SHORT_ROWS = 20
_CONFIDENT = 0.8
_USUAL_TRAFFIC = 1e-4


def _log_odds(chance: np.ndarray) -> np.ndarray:
    return logit(np.clip(chance, 0.01, 0.99))


def point_features(track: Peaks) -> dict[str, np.ndarray]:
    nearby = {rows: uniform_filter1d(track.strengths, rows, mode="nearest") for rows in _NEARBY_ROWS}
    return {
        "bias": np.ones(len(track)),
        "strength": _log_odds(track.strengths),
        "sounding": _log_odds(track.sounding),
        "spread": np.log(track.spreads + 0.5),
        "rate error": np.log(track.rate_errors),
        "filled in": track.unseen > 0,
        "rows unseen": np.log1p(track.unseen),
        "filled in on a peak": (track.unseen > 0) * track.strengths,
        "filled in on a double peak": (track.unseen > 0) * (track.masses - 1).clip(0, 1),
        **{f"strength over {rows} rows": _log_odds(mean) for rows, mean in nearby.items()},
    }


def heard(track: Peaks) -> np.ndarray:
    """In each row, the probability that the track has a peak of its own, from a source that is sounding."""
    return track.strengths * track.sounding * (track.unseen == 0)


def traffic_of(tracks: Iterable[Peaks], cells: int) -> float:
    """Plain tracks for each cell of a window. Where they are rare, a doubtful one is more likely noise."""
    return (1 + sum((heard(track) > _CONFIDENT).sum() >= _BEST_ROWS for track in tracks)) / cells


def track_features(track: Peaks, traffic: float) -> dict[str, np.ndarray]:
    weights = heard(track)
    total, evidence = weights.sum() + 1e-9, weights @ weights
    of_any = {
        "bias": np.ones(()),
        "traffic": np.log(traffic / _USUAL_TRAFFIC),
        "mean strength": _log_odds(evidence / total),
        "best strength": _log_odds(np.convolve(weights, np.ones(_BEST_ROWS)).max() / _BEST_ROWS),
        "spread": np.log(weights @ track.spreads / total + 0.5),
        "rate error": weights @ np.log(track.rate_errors) / total,
    }
    # A short track that is false is noise, and a long one a sidelobe or clutter, so each has its own weights.
    brevity = 1 / (1 + evidence / _SHORT_ROWS)
    return of_any | {f"{name}, if short": brevity * value for name, value in of_any.items()}


@cache
def _coefficients() -> dict[str, dict[str, float]]:
    return json.loads(COEFFICIENTS.read_text())


def probability(coefficients: dict[str, float], features: dict[str, np.ndarray]) -> np.ndarray:
    return expit(sum(weight * features[name] for name, weight in coefficients.items()))


def track_probability(track: Peaks, traffic: float) -> float:
    return float(probability(_coefficients()["track"], track_features(track, traffic)))


def point_probabilities(track: Peaks) -> np.ndarray:
    """In a track that is kept: that a source is sounding within `TOLERANCE` of each point."""
    return probability(_coefficients()["point"], point_features(track))
