import pickle

import numpy as np
import pytest

from btrkernels.models import LiveTracker, track
from btrkernels.models.tracking.scoring import Points, score

from .scenes import drawn

ROWS = np.arange(300)
PATHS = np.array([20 + 0.2 * ROWS, np.where(ROWS > 60, 100 - 0.25 * ROWS, np.nan)])
RECORD = drawn(PATHS, snr=3)


def live(record, block, **options):
    tracker = LiveTracker(**options)
    calls = [tracker.push(record[top : top + block]) for top in range(0, len(record), block)]
    return [*calls, tracker.close()]


def scored(tracks):
    targets, rows = np.isfinite(PATHS).nonzero()
    true = Points.of(targets, rows, PATHS[targets, rows] * 360 / 128 - 180)
    return score(Points.of_tracks(tracks), true, degrees=2 * 360 / 128)


@pytest.mark.parametrize("block", [7, 50])
def test_live_tracks_keep_their_numbers_and_score_nearly_as_the_whole_record_does(block):
    calls = live(RECORD, block)
    tracks = [each for call in calls for each in call]
    assert {each.number for each in tracks} == {1, 2} and scored(tracks).switches == 0
    assert scored(tracks).f1 > scored(track(RECORD)).f1 - 0.03
    for number in (1, 2):
        assert (np.diff(np.concatenate([each.rows for each in tracks if each.number == number])) > 0).all()
    for index, call in enumerate(calls[:-1], 1):
        seen = min(index * block, len(RECORD))
        assert seen < 64 or max(each.rows[-1] for each in call) == seen - 33


def test_with_a_lag_as_long_as_the_record_it_is_the_batch_tracker():
    *early, last = live(RECORD, 100, lag=300, bearings=(0, 90), seconds_per_row=2)
    assert not any(early)
    for one, other in zip(last, track(RECORD, bearings=(0, 90), seconds_per_row=2), strict=True):
        assert all(np.array_equal(value, vars(other)[name]) for name, value in vars(one).items())


@pytest.mark.parametrize("lag", [0, 8])
def test_single_rows_from_one_buffer(lag):
    tracker, buffer, tracks = LiveTracker(lag=lag), np.zeros(128), []
    for buffer[:] in drawn(np.full(30, 64.0), snr=8):
        tracks += tracker.push(buffer)
    tracks += tracker.close()
    assert {each.number for each in tracks} == {1} and sum(len(each.rows) for each in tracks) >= (
        28 if lag else 22
    )


def test_memory_does_not_grow():
    tracker, sizes = LiveTracker(), []
    for seed in range(16):  # a new target in every block
        tracker.push(drawn(np.full(200, 37.0 * seed), seed=seed))
        state = vars(tracker._follower)
        sizes.append(
            len(pickle.dumps([state[name] for name in state if name not in ("detector", "_numbers")]))
        )
    assert max(sizes[8:]) < 1.2 * max(sizes[:4])


def test_a_track_is_held_back_until_it_has_lasted():
    record = drawn([np.full(300, 30.0), np.where(ROWS < 100, 90, np.nan)])
    calls = live(record, 50, min_length=180)
    assert [len(call) for call in calls] == [0, 0, 0, 1, 1, 1, 1] and calls[3][0].rows[0] < 2


def test_misuse_is_named():
    for options, message in [
        ({"lag": -1}, "lag"),
        ({"lag": 0.5}, "lag"),
        ({"max_gap": np.nan}, "longest gap"),
    ]:
        with pytest.raises(ValueError, match=message):
            LiveTracker(**options)
    tracker = LiveTracker()
    assert tracker.push([]) == tracker.push(np.full(64, np.nan)) == []
    with pytest.raises(ValueError, match="64 beams, but this has 65"):
        tracker.push(np.zeros(65))
    assert tracker.close() == tracker.close() == []
    with pytest.raises(ValueError, match="closed"):
        tracker.push(np.zeros(64))
