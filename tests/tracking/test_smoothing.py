import numpy as np
import pytest

from btrkernels.models.tracking.refinement.smoothing import Smoother, spline


def test_the_banded_spline_equals_dense_algebra():
    rng = np.random.default_rng(0)
    values, weights, stiffness = rng.normal(0, 0.3, 30), rng.uniform(0.5, 2, 30), rng.uniform(1, 50, 28)
    curvature = np.diff(np.eye(30), 2, axis=0)
    covariance = np.linalg.inv(np.diag(weights) + curvature.T @ np.diag(stiffness) @ curvature)
    fit = spline(values, weights, stiffness)
    assert fit.curve == pytest.approx(covariance @ (weights * values))
    assert fit.variance == pytest.approx(covariance.diagonal())


def test_straight_legs_are_fitted_stiffly_and_their_corner_is_kept():
    path = np.maximum(np.arange(400.0) - 200, 0)
    curve, _ = Smoother(400)(path + np.random.default_rng(0).normal(0, 0.5, 400), np.full(400, 4.0))
    assert np.abs(curve - path).mean() < 0.08 and np.abs(curve - path).max() < 0.6
