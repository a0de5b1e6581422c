"""Linking on its own, with peaks made by hand."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from btrkernels.models.tracking.association.linking import FILLED_GAP, MAX_GAP, link
from btrkernels.models.tracking.peaks import Peaks, find_peaks

from .scenes import error

WIDTH = 400
ROWS = np.arange(500)
LIVE = np.ones(len(ROWS), bool)


def peaks_of(*paths):
    rows, which = np.nonzero(np.isfinite(paths).T)
    columns = np.array(paths)[which, rows] % WIDTH
    return Peaks(rows, columns, np.ones(len(rows)), np.full(len(rows), 0.5))


def silent(path, start, stop):
    return np.where((start <= ROWS) & (stop > ROWS), np.nan, path)


@pytest.mark.parametrize("rate", [0, 0.3, -2, 5])
def test_a_track_goes_round_the_circle(rate):
    path = 390 + rate * ROWS
    (track,) = link(peaks_of(path), WIDTH, LIVE)
    assert np.allclose(np.diff(track.columns), rate) and len(track) == len(ROWS)


@pytest.mark.parametrize(("gap", "rows"), [(FILLED_GAP, 500), (60, 440)])
def test_a_track_keeps_its_number_over_a_gap_and_only_a_short_one_is_filled(gap, rows):
    path = 380 + 0.1 * ROWS
    (track,) = link(peaks_of(silent(path, 195, 195 + gap)), WIDTH, LIVE)
    assert len(track) == rows and track.strengths.sum() == 500 - gap
    assert error(track, path, WIDTH).max() < 1e-6


def test_lost_pings_do_not_count_towards_the_longest_gap():
    path = silent(100 + 0.1 * ROWS, 150, 160 + MAX_GAP)
    assert len(link(peaks_of(path), WIDTH, LIVE)) == 2
    assert len(link(peaks_of(path), WIDTH, np.isfinite(path))) == 1


def test_a_target_that_starts_elsewhere_is_another_track():
    assert (
        len(link(peaks_of(silent(ROWS * 0 + 100, 200, 500), silent(ROWS * 0 + 140, 0, 210)), WIDTH, LIVE))
        == 2
    )


@pytest.mark.parametrize("rate", [0.02, 0.1, 0.5, 2])
def test_crossing_tracks_keep_their_numbers_although_they_share_a_peak(rate):
    offset = (rate * (ROWS - 250)).clip(-90, 90)
    one, other = 100 + offset, 100 - offset
    merged = np.abs(offset) < 2
    tracks = link(peaks_of(np.where(merged, 100, one), np.where(merged, np.nan, other)), WIDTH, LIVE)
    assert [len(track) for track in tracks] == [500, 500]
    assert (
        max(error(track, path, WIDTH).max() for track, path in zip(tracks, (one, other), strict=True)) < 2.5
    )


def test_tracks_drawn_bouncing_off_each_other_are_crossed():
    offset = 0.1 * (ROWS - 250)
    apart = np.maximum(np.abs(offset), 2)
    tracks = link(peaks_of(-apart, apart), WIDTH, LIVE)
    assert max(error(*pair, WIDTH).max() for pair in zip(tracks, (-offset, offset), strict=True)) < 0.1


def test_an_overshot_corner_is_one_track():
    before, after = 100 + 0.0 * ROWS, 100 + 1.5 * (ROWS - 250)
    (track,) = link(peaks_of(silent(before, 265, 500), silent(after, 0, 254)), WIDTH, LIVE)
    assert error(track, np.maximum(before, after), WIDTH).max() < 1.5


@given(st.integers(0, 10**6), st.integers(0, 12))
def test_any_tangle_gives_tracks_with_one_peak_a_row(seed, count):
    rng = np.random.default_rng(seed)
    paths = rng.uniform(0, 40, (count + 1, 1)) + rng.normal(0, 0.01, (count + 1, 500)).cumsum(1).cumsum(1)
    paths[rng.random((count + 1, 50)).repeat(10, 1) < 0.2] = np.nan
    for track in link(peaks_of(*paths), WIDTH, LIVE):
        assert (np.diff(track.rows) > 0).all() and np.isfinite(track.columns).all()


def test_peaks_are_split_at_valleys_and_joined_round_the_circle():
    chances = np.zeros((2, 40), np.float32)
    chances[0, 10:16] = 0.9, 0.1, 0.05, 0.05, 0.1, 0.9
    chances[1, [-1, 0]] = 0.3, 0.6
    peaks = find_peaks(chances, wrap=True)
    assert peaks.rows.tolist() == [0, 0, 1]
    assert peaks.columns == pytest.approx([10, 15, -0.2], abs=0.05)
    assert peaks.strengths == pytest.approx([1, 1, 0.9])
