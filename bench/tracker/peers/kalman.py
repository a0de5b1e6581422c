"""Stone Soup on peaks: Kalman filters, global nearest neighbour and a smoother, in columns and rows."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter1d
from stonesoup.dataassociator.neighbour import GNNWith2DAssignment
from stonesoup.deleter.time import UpdateTimeStepsDeleter
from stonesoup.hypothesiser.distance import DistanceHypothesiser
from stonesoup.initiator.simple import MultiMeasurementInitiator
from stonesoup.measures import Mahalanobis
from stonesoup.models.measurement.linear import LinearGaussian
from stonesoup.models.transition.linear import ConstantVelocity, LinearGaussianTimeInvariantTransitionModel
from stonesoup.predictor.kalman import KalmanPredictor
from stonesoup.smoother.kalman import KalmanSmoother
from stonesoup.tracker.simple import MultiTargetTracker
from stonesoup.types.detection import Detection
from stonesoup.types.state import GaussianState
from stonesoup.types.track import Track
from stonesoup.types.update import Update
from stonesoup.updater.kalman import KalmanUpdater

from btrkernels.models.tracking.scoring import Points

from ..case import Case
from .peaks import PeakSettings, find_peaks

_START, _ROW = datetime(2000, 1, 1), timedelta(seconds=1)
_CONFIRMING_PEAKS, _TENTATIVE_ROWS = 3, 3
_RATE_SIGMA = 1.5  # columns a row, of a new track
_GATE = 3  # standard deviations


@dataclass(frozen=True)
class KalmanSettings(PeakSettings):
    """
    Attributes:
        acceleration: the density of the process noise, in columns² / rows³.
        error: the sigma of a peak's column.
        coast: a track ends after this many rows without a peak.
        fewest_peaks: a track with fewer is dropped.
        longest_gap: the most rows without a peak through which a track is reported.
    """

    acceleration: float = 0.01
    error: float = 1
    coast: int = 10
    fewest_peaks: int = 10
    longest_gap: int = 10


class _GatedHypothesiser(DistanceHypothesiser):
    """The same hypotheses, without the time that Stone Soup spends on each peak outside the gate."""

    def hypothesise(
        self, track: Track, detections: set[Detection], timestamp: datetime, **options: Any
    ) -> Any:
        expected = self.predictor.predict(track, timestamp=timestamp, **options)
        variance = expected.covar[0, 0] + self.updater.measurement_model.noise_covar[0, 0]
        column, reach = float(expected.state_vector[0, 0]), self.missed_distance * variance**0.5
        near = {peak for peak in detections if abs(peak.state_vector.item() - column) <= reach}
        return super().hypothesise(track, near, timestamp, **options)


def _followed(scans: list[np.ndarray], settings: KalmanSettings) -> list[Track]:
    """The smoothed tracks through each row's peaks, in order of appearance."""
    steady = ConstantVelocity(settings.acceleration)
    motion = LinearGaussianTimeInvariantTransitionModel(
        transition_matrix=steady.matrix(time_interval=_ROW),
        covariance_matrix=steady.covar(time_interval=_ROW),
    )
    sensor = LinearGaussian(ndim_state=2, mapping=(0,), noise_covar=np.array([[settings.error**2]]))
    updater = KalmanUpdater(sensor)
    associator = GNNWith2DAssignment(
        _GatedHypothesiser(KalmanPredictor(motion), updater, Mahalanobis(), _GATE)
    )
    initiator = MultiMeasurementInitiator(
        prior_state=GaussianState([0, 0], np.diag([0, _RATE_SIGMA**2])),
        deleter=UpdateTimeStepsDeleter(_TENTATIVE_ROWS),
        data_associator=associator,
        updater=updater,
        measurement_model=sensor,
        min_points=_CONFIRMING_PEAKS,
    )
    times = (_START + row * _ROW for row in range(len(scans)))
    detections = (
        (time, {Detection([column], time) for column in scan})
        for time, scan in zip(times, scans, strict=True)
    )
    deleter = UpdateTimeStepsDeleter(settings.coast)
    tracks: set[Track] = set()
    for _, alive in MultiTargetTracker(initiator, deleter, detections, associator, updater):
        tracks |= alive
    smoother = KalmanSmoother(motion)
    return [
        smoother.smooth(each) for each in sorted(tracks, key=lambda one: (one[0].timestamp, one[0].mean[0]))
    ]


@lru_cache(maxsize=256)  # tuning tries many ways to prune each
def _paths(case: Case, settings: KalmanSettings) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each track: its rows, its columns, and whether it had a peak there."""
    (height, width), (rows, columns) = case.image.shape, find_peaks(case, settings)
    seam = 0
    if case.wrap:  # the circle is cut where the fewest peaks lie
        crowding = np.bincount(np.rint(columns).astype(int) % width, minlength=width).astype(float)
        seam = int(gaussian_filter1d(crowding, 5, mode="wrap").argmin())
        columns = (columns - seam) % width
    scans = np.split(columns, np.searchsorted(rows, np.arange(1, height)))
    return [
        (
            np.array([(state.timestamp - _START) // _ROW for state in track]),
            np.array([state.mean[0] + seam for state in track]),
            np.array([isinstance(state, Update) for state in track]),
        )
        for track in _followed(scans, settings)
    ]


def kalman_tracks(case: Case, settings: KalmanSettings) -> Points:
    kept = [np.zeros((3, 0))]
    for number, (rows, columns, hits) in enumerate(
        _paths(case, replace(settings, fewest_peaks=0, longest_gap=0))
    ):
        if hits.sum() >= settings.fewest_peaks:
            gaps = np.diff(rows[hits], append=np.inf) - 1  # after each peak
            reported = hits | (gaps[hits.cumsum() - 1] <= settings.longest_gap)
            kept.append(np.array([np.full(len(rows), number), rows, columns])[:, reported])
    return case.points(*np.hstack(kept))
