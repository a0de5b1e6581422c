"""A smooth curve through noisy bearings: as stiff as they allow, with corners where a ship turns."""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpbtrf, dpbtrs
from scipy.ndimage import maximum_filter1d
from scipy.special import softmax

_STIFFNESSES = 5.0 ** np.arange(11)  # one over the variance of the curvature, in pixels and rows
_CORNER_STIFFNESS = 3.0  # over three rows, which lets the rate jump by about a pixel a row
_CORNER_COST = 5.0  # log odds against a corner in any one row
_CORNER_SPACING = 41
_CORNER_MARGIN = 6  # rows at each end, where a corner would only follow a stray row or two
_HOPELESS = 15  # nats below the best evidence
_NEAR = 6  # a ratio of stiffnesses


class Spline(NamedTuple):
    curve: np.ndarray
    variance: np.ndarray
    log_evidence: float
    corner_gain: np.ndarray  # what a corner at each inner row would add to `log_evidence`


def _factor(weights: np.ndarray, stiffness: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lower bands of the curve's precision matrix, and of its Cholesky factor."""
    bands = np.zeros((3, len(weights)), order="F")
    bands[0] = weights + np.convolve(stiffness, (1, 4, 1))
    bands[1, :-1] = np.convolve(stiffness, (-2, -2))
    bands[2, :-2] = stiffness
    return bands, dpbtrf(bands, lower=1)[0]


def _pair_precision(factor: np.ndarray) -> np.ndarray:
    """Entries 00, 01 and 11 for each pair of neighbouring rows, once all earlier rows are eliminated."""
    first, coupling, second = factor[0, :-1], factor[1, :-1], factor[0, 1:]
    return np.array([first**2, first * coupling, coupling**2 + second**2])


def spline(values: np.ndarray, weights: np.ndarray, stiffness: np.ndarray) -> Spline:
    """The Gaussian posterior whose mean minimises Σ weights·error² + Σ stiffness·curvature²."""
    bands, factor = _factor(weights, stiffness)
    curve = dpbtrs(factor, weights * values, lower=1)[0]
    curvature = curve[2:] - 2 * curve[1:-1] + curve[:-2]
    misfit = weights @ (values - curve) ** 2 + stiffness @ curvature**2
    # Real bearings can scatter more than their weights say. All variances then grow alike.
    scatter = max(1.0, misfit / len(values))
    log_evidence = (np.log(stiffness).sum() - misfit / scatter - len(values) * np.log(scatter)) / 2 - np.log(
        factor[0]
    ).sum()

    # Eliminating from both ends gives each pair's covariance in linear time.
    from_below = _pair_precision(_factor(weights[::-1], stiffness[::-1])[1])[::-1, ::-1]
    a, b, c = _pair_precision(factor) + from_below - (bands[0, :-1], bands[1, :-1], bands[0, 1:])
    first, between, second = np.array([c, -b, a]) / (a * c - b * b)

    # A curvature is a mix of the pair after it and an independent part, which gives its variance.
    pivot = factor[0, :-2]
    near, far = -2 - factor[1, :-2] / pivot, 1 - factor[2, :-2] / pivot
    spread = near**2 * first[1:] + 2 * near * far * between[1:] + far**2 * second[1:] + pivot**-2
    information = np.maximum(stiffness - stiffness**2 * spread, 0)
    corner_gain = ((stiffness * curvature) ** 2 / (scatter * (information + 1)) - np.log1p(information)) / 2
    return Spline(curve, scatter * np.append(first, second[-1]), log_evidence, corner_gain)


class Smoother:
    """The mean and variance in each row, over splines of all stiffnesses weighted by their evidence.

    It is for one curve of at least five rows. Called again with better values, it starts from the corners
    that it found, and tries only the stiffnesses near the best.
    """

    def __init__(self, rows: int) -> None:
        self.corners, self.stiffnesses = np.zeros(rows - 2, bool), _STIFFNESSES

    def __call__(self, values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`weights` are one over each value's variance."""
        corners, fits, evidence = self.corners, [], []

        def fit_with(stiffness: float) -> Spline:
            loose = np.convolve(corners, (1, 1, 1), "same") > 0
            return spline(values, weights, np.where(loose, min(_CORNER_STIFFNESS, stiffness), stiffness))

        # Corners are found from supple to stiff, since a stiff spline blurs two corners into one.
        for stiffness in self.stiffnesses:
            fit = fit_with(stiffness)
            gain = fit.corner_gain
            gain[:_CORNER_MARGIN] = gain[-_CORNER_MARGIN:] = 0
            if gain.max() > _CORNER_COST:
                corners = corners | (
                    (gain > _CORNER_COST) & (gain == maximum_filter1d(gain, _CORNER_SPACING))
                )
                fit = fit_with(stiffness)
            fits.append((fit.curve, fit.variance))
            evidence.append(fit.log_evidence - _CORNER_COST * corners.sum())
            if evidence[-1] == max(evidence):
                self.corners, best = corners, stiffness
            elif evidence[-1] < max(evidence) - _HOPELESS:
                break
        self.stiffnesses = _STIFFNESSES[np.abs(np.log(_STIFFNESSES / best)) < np.log(_NEAR)]
        shares = softmax(evidence)
        curves, variances = np.swapaxes(fits, 0, 1)
        mean = shares @ curves
        return mean, shares @ (variances + (curves - mean) ** 2)
