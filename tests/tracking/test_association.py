"""Association on its own, with peaks made up as a good network would give them."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from btrkernels.models.tracking.association.gaps import whole_paths
from btrkernels.models.tracking.association.linking import link
from btrkernels.models.tracking.follower import MAX_GAP
from btrkernels.models.tracking.peaks import Maps, Peaks, find_peaks

from .scenes import error

WIDTH = 400
ROWS = np.arange(500)


def peaks_of(*paths, rate_error=0.05):
    rows, which = np.nonzero(np.isfinite(paths).T)
    rates = np.nan_to_num(np.gradient(paths, axis=1), nan=np.inf)
    known, ones = np.isfinite(rates[which, rows]) & (rate_error < 1), np.ones(len(rows))
    known &= np.abs(rates[which, rows]) < 10
    columns, errors = np.array(paths)[which, rows] % WIDTH, np.where(known, rate_error, 3)
    return Peaks(
        rows, columns, ones, ones / 2, ones, np.where(known, rates[which, rows], 0), errors, 0 * ones
    )


def associated(peaks, max_gap=MAX_GAP):
    return whole_paths(link([], peaks, WIDTH, max_gap)[1], peaks, WIDTH)


def silent(path, start, stop):
    return np.where((start <= ROWS) & (stop > ROWS), np.nan, path)


@pytest.fixture(params=[0.05, 3], ids=["with rates", "without"])
def rate_error(request):
    return request.param


@pytest.mark.parametrize("rate", [0, 0.3, -2, 5])
def test_a_track_goes_round_the_circle(rate, rate_error):
    (track,) = associated(peaks_of(390 + rate * ROWS, rate_error=rate_error))
    assert np.allclose(np.diff(track.columns), rate) and len(track) == len(ROWS)


@pytest.mark.parametrize("gap", [12, 60])
def test_a_gap_is_filled_in_with_points_of_no_strength(gap, rate_error):
    path = 380 + 0.1 * ROWS
    (track,) = associated(peaks_of(silent(path, 195, 195 + gap), rate_error=rate_error))
    assert len(track) == 500 and track.strengths.sum() == 500 - gap and track.unseen.max() == gap // 2
    assert error(track, path, WIDTH).max() < 1e-6


@pytest.mark.parametrize(("max_gap", "count"), [(0, 2), (239, 2), (240, 1), (10**9, 1)])
def test_the_longest_gap_is_kept_to_the_row(max_gap, count):
    assert len(associated(peaks_of(silent(100 + 0.1 * ROWS, 150, 390)), max_gap)) == count


def test_a_target_that_starts_elsewhere_is_another_track():
    assert len(associated(peaks_of(silent(ROWS * 0 + 100, 200, 500), silent(ROWS * 0 + 140, 0, 210)))) == 2


@pytest.mark.parametrize("rate", [0.05, 0.1, 0.5, 2])
def test_crossing_tracks_keep_their_numbers_although_they_share_a_peak(rate, rate_error):
    offset = (rate * (ROWS - 250)).clip(-90, 90)
    one, other = 100 + offset, 100 - offset
    merged = np.abs(offset) < 1.5
    tracks = associated(
        peaks_of(np.where(merged, 100, one), np.where(merged, np.nan, other), rate_error=rate_error)
    )
    assert [len(track) for track in tracks] == [500, 500]
    tracks.sort(key=lambda track: track.columns[0])
    assert max(error(*pair, WIDTH).max() for pair in zip(tracks, (one, other), strict=True)) < 2.5


def test_a_track_keeps_its_number_behind_another_that_turns():
    host = 100 + 1.2 * (ROWS - 200).clip(0, 60)
    offset = 0.1 * (ROWS - ROWS.clip(170, 300))
    tracks = associated(peaks_of(host, np.where(abs(offset) < 3, np.nan, host + offset)))
    assert [(track.rows[0], track.rows[-1]) for track in tracks] == [(0, 499)] * 2


def test_an_overshot_corner_is_one_track(rate_error):
    before, after = 100 + 0.0 * ROWS, 100 + 1.5 * (ROWS - 250)
    peaks = peaks_of(silent(before, 265, 500), silent(after, 0, 254), rate_error=rate_error)
    fading = np.where((peaks.columns == 100) & (peaks.rows > 250), 0.7, 1)
    (track,) = associated(replace(peaks, masses=fading))
    assert error(track, np.maximum(before, after), WIDTH).max() < 5


def test_a_faint_stray_piece_does_not_take_a_track_from_its_sequel():
    path = silent(ROWS * 0 + 100.0, 200, 220)
    peaks = peaks_of(path, np.where(abs(ROWS - 203) < 3, 101 + 0.5 * (ROWS - 200), np.nan))
    (track,) = associated(replace(peaks, masses=np.where(peaks.columns == 100, 1, 0.3)))
    assert len(track) == 500 and np.ptp(track.columns) < 4


@given(st.integers(0, 10**6), st.integers(0, 12))
def test_any_tangle_gives_tracks_with_one_peak_a_row(seed, count):
    rng = np.random.default_rng(seed)
    paths = rng.uniform(0, 40, (count + 1, 1)) + rng.normal(0, 0.01, (count + 1, 500)).cumsum(1).cumsum(1)
    paths[rng.random((count + 1, 50)).repeat(10, 1) < 0.2] = np.nan
    peaks = peaks_of(*paths)
    tracks = associated(peaks)
    assert all((np.diff(track.rows) > 0).all() and np.isfinite(track.columns).all() for track in tracks)
    assert 0.9 * len(peaks) <= sum((track.unseen == 0).sum() for track in tracks) <= len(peaks)


def test_peaks_are_split_at_valleys_and_joined_round_the_circle():
    chances = np.zeros((2, 40), np.float32)
    chances[0, 10:16] = 0.9, 0.05, 0.02, 0.02, 0.05, 0.9
    chances[1, [-1, 0]] = 0.3, 0.6
    rates = np.zeros((2, 40))
    rates[1, -1] = 3
    peaks = find_peaks(Maps(chances, rates, rates, rates), wrap=True)
    assert peaks.rows.tolist() == [0, 0, 1]
    assert peaks.columns == pytest.approx([10.1, 14.9, -1 / 3], abs=0.06)
    assert peaks.strengths == pytest.approx([0.97, 0.97, 0.9], abs=0.021)
    assert peaks.rates == pytest.approx([0, 0, 1])
