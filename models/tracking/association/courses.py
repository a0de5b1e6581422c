"""Where a piece is heading at each end, and how likely it is that one leads into another."""

from dataclasses import dataclass

import numpy as np

from ..columnar import Columnar
from ..peaks import Peaks, shortest_turn

# A target's rate is a random walk. Each line is a probability, the variance that the rate gains in each row,
# and a variance that it gains at once.
_MOTIONS = np.array(
    [
        (0.10, 1e-8, 0),  # a fixed source
        (0.45, 1e-5, 0),  # a steady target
        (0.35, 1e-3, 0),  # a manoeuvring one
        (0.04, 1e-1, 0),  # a call that sweeps
        (0.06, 1e-3, 2),  # the own ship begins or ends a turn
    ]
)
_USUAL_AGILITY = 5e-4
_CORRELATED_ROWS = 4  # over which the network repeats an error
_FITTED_ROWS = 40
_MISFIT = 2.0  # by which each squared standard error of the fit widens its covariance
_LONG_GAP = 120  # rows; a gap's probability falls as one over its length, and longer ones are all alike
_CORNER_ROWS = 5  # over which the network rounds a corner
_LEAST_SPREAD = 0.4  # columns


@dataclass(frozen=True)
class Courses(Columnar):
    """A Gaussian over column and rate at one end of each piece."""

    rows: np.ndarray
    columns: np.ndarray
    rates: np.ndarray
    column_variances: np.ndarray
    covariances: np.ndarray
    rate_variances: np.ndarray


def courses(peaks: Peaks, piece: np.ndarray, ends: np.ndarray, period: float) -> Courses:
    """At the peaks `ends`, one for each piece: a line fitted to its peaks' columns and predicted rates.

    A peak counts less the further the target may have strayed between it and the end.
    """
    time = (peaks.rows - peaks.rows[ends][piece]).astype(float)
    offset = shortest_turn(peaks.columns - peaks.columns[ends][piece] - peaks.rates * time, period)
    offset += peaks.rates * time
    age = np.abs(time)
    repeats = 1 + np.minimum(age, _CORRELATED_ROWS)
    straying = _USUAL_AGILITY * age * (1 + age)  # the age errors nearest the end are shared
    weights = peaks.strengths * (age < _FITTED_ROWS)
    of_column = weights / (repeats * (peaks.spreads**2 + _LEAST_SPREAD**2) + straying * age**2 / 3)
    of_rate = weights / ((1 + age) * 2 * peaks.rate_errors**2 + straying)

    # The normal equations [[a, b], [b, c]] · (column, rate) = (p, q).
    a, b, c, p, q = (
        np.bincount(piece, terms)
        for terms in (
            of_column,
            of_column * time,
            of_column * time**2 + of_rate,
            of_column * offset,
            of_column * time * offset + of_rate * peaks.rates,
        )
    )
    determinant = a * c - b * b
    column, rate, *covariance = np.array([c * p - b * q, a * q - b * p, c, -b, a]) / determinant
    # A piece that bends more than was allowed for has a less certain course.
    errors = offset - column[piece] - rate[piece] * time, peaks.rates - rate[piece]
    misfit = np.bincount(piece, of_column * errors[0] ** 2 + of_rate * errors[1] ** 2)
    scatter = 1 + _MISFIT * misfit
    return Courses(peaks.rows[ends], peaks.columns[ends] + column, rate, *(scatter * covariance))


def link_cost(end: Courses, start: Courses, period: float) -> np.ndarray:
    """Minus the log density of the gap between each pair, and of the column and rate at which it resumes."""
    gap = (start.rows - end.rows).astype(float)
    # Both ends are carried to the middle of the gap, where the walk's two terms are independent.
    column = shortest_turn(start.columns - end.columns - gap * (end.rates + start.rates) / 2, period)
    rate = start.rates - end.rates
    shares, agilities, jumps = _MOTIONS.T
    half, span = gap / 2, np.maximum(np.abs(gap), 1)
    walk = agilities[:, None] * span + jumps[:, None]
    rate_variance = end.rate_variances + start.rate_variances
    a = end.column_variances + start.column_variances + gap * (end.covariances - start.covariances)
    a = a + half**2 * rate_variance + walk * (gap**2 / 12 + _CORNER_ROWS**2 * (jumps[:, None] > 0))
    b = end.covariances + start.covariances + half * (end.rate_variances - start.rate_variances)
    c = rate_variance + walk
    determinant = a * c - b * b
    squared_error = (c * column**2 - 2 * b * column * rate + a * rate**2) / determinant
    # Student's t with 6 degrees of freedom, since the network's errors have long tails.
    density = shares @ ((1 + squared_error / 6) ** -4 / np.sqrt(determinant)) / (2 * np.pi)
    return np.log(gap.clip(1, _LONG_GAP) / density)
