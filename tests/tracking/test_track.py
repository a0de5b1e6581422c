"""The shipped weights, through the Python call."""

from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.signal import lfilter

from bench.tracker.case import ours
from bench.tracker.records import described, towed_array
from bench.tracker.simulated import NOISES, f_score, overlap
from bench.tracker_jobs import long_record
from btrkernels.models import load_checkpoint, load_recipe, track
from btrkernels.models.networks.tracker import MotionTracker, Tracker
from btrkernels.models.simulate.paper import PaperRecords
from btrkernels.models.tracking import detection, follower

from .scenes import drawn, error

TOWED_ARRAY = Path(__file__).parents[3] / "shared" / "data" / "towed-array"
RECORDS = TOWED_ARRAY.with_name("records")
needs_records = pytest.mark.skipif(not TOWED_ARRAY.exists(), reason="the real records are not here")
ROWS = np.arange(200)
PATH = 40.3 + 0.17 * ROWS
RECORD = drawn(PATH)


def test_the_shipped_weights_are_small_and_come_from_the_shipped_recipe():
    assert detection.SHIPPED_WEIGHTS.stat().st_size < 2e6
    stored = load_checkpoint(detection.SHIPPED_WEIGHTS).config["recipe"]
    last_stage = {"training.steps": 18500, "data.seed": 4, "network.sweep_gain": 0.95}
    recipe = load_recipe("motion-tracker", last_stage)
    assert type(recipe).model_validate(stored) == recipe


@pytest.mark.parametrize(
    ("name", "count", "least"), [("pd100-snr15", 9, 0.99), ("pd50-snr5", 9, 0.9), ("composite", 27, 0.96)]
)
def test_the_papers_records(name, count, least):
    records = (PaperRecords(name, "validation")[index] for index in range(count))
    assert f_score(sum(overlap(track(image).mask, label) for image, label in records), 3) > least


@needs_records
def test_both_infrasound_arrivals_are_found_and_no_ridge():
    case = described(RECORDS / "infrasound.npy")
    found = ours(case)
    assert case.score(found).recall > 0.95
    assert all((np.abs(found.bearing_deg - ridge) < 10).sum() < 20 for ridge in (67, 158))


@needs_records
@pytest.mark.parametrize("name", ["sidelobes", "towed-loud"])
def test_sidelobes_are_not_tracked(name):
    case = described(RECORDS / f"{name}.npy")
    assert case.score(ours(case)).precision > 0.88


@needs_records
def test_a_real_record():
    case = towed_array(TOWED_ARRAY)
    assert case.score(ours(case)).f1 > 0.85


@pytest.mark.parametrize("kind", NOISES)
def test_noise_has_no_tracks(kind):
    assert not track(NOISES[kind](np.random.default_rng(0)))


@pytest.mark.parametrize("value", [0, 7.5, np.nan, -np.inf])
@pytest.mark.parametrize("shape", [(8, 8), (150, 90)])
def test_a_blank_record_has_no_tracks(value, shape):
    tracks = track(np.full(shape, value))
    assert not tracks and tracks.mask.shape == shape and not tracks.mask.any()
    assert ("throughout" if np.isfinite(value) else "lost") in tracks.why_none


def test_twenty_parallel_lines():
    columns = np.arange(120)
    lines = 4 * np.exp(-0.5 * (columns - columns[3::6, None]) ** 2).sum(0)
    tracks = track(np.random.default_rng(0).rayleigh(size=(700, 120)) + lines, bearings=(0, 119))
    assert sorted(round(each.bearing_deg.mean()) for each in tracks) == columns[3::6].tolist()
    assert min(len(each.rows) for each in tracks) > 690


def test_empty_rows_of_counts_are_time_gone_by():
    counts = np.zeros((400, 181), int)
    counts[:100, 100], counts[300:, 160] = np.random.default_rng(0).poisson(2, (2, 100))
    tracks = track(counts, bearings=(0, 180))
    assert [round(each.bearing_deg.mean()) for each in tracks] == [100, 160]


def test_short_bursts_and_the_least_length():
    paths = [np.where((ROWS - 20 - 45 * index) // 10 == 0, 15 + 30 * index, np.nan) for index in range(4)]
    record = drawn(paths, snr=8)
    tracks = track(record, seconds_per_row=2, min_length=12)
    assert [round(each.columns.mean()) for each in tracks] == [15, 45, 75, 105]
    assert all(8 <= len(each.rows) <= 14 for each in tracks)
    assert "least length" in track(record, seconds_per_row=2, min_length=40).why_none


def test_sources_that_take_turns_keep_their_numbers_within_the_longest_gap():
    turn = np.arange(960) // 240 % 2
    record = drawn([np.where(turn == 0, 20, np.nan), np.where(turn == 1, 63, np.nan)])
    assert len(track(record)) == 4
    tracks = track(record, seconds_per_row=0.5, max_gap=130)
    assert [len(each.rows) for each in tracks] == pytest.approx([480, 480], abs=10)  # none in the silences


def test_bearings_are_sub_pixel_and_on_the_given_axes():
    (found,) = track(RECORD, bearings=(100, 36.5), seconds_per_row=2.5)
    assert np.array_equal(found.time_s, 2.5 * ROWS)
    assert np.abs(found.bearing_deg - (100 - 0.5 * PATH)).mean() < 0.5 * 0.1


def test_rate_level_and_error_are_in_the_records_units():
    (found,) = track(10 * RECORD + 300, bearings=(100, 36.5), seconds_per_row=2.5)
    assert np.median(found.bearing_rate_deg_s) == pytest.approx(-0.5 * 0.17 / 2.5, rel=0.2)
    assert found.level.mean() == pytest.approx(50, rel=0.1)
    assert 0.3 < np.std((found.bearing_deg - (100 - 0.5 * PATH)) / found.bearing_error_deg) < 2


@pytest.mark.parametrize("rescale", [lambda x: 1e-20 * x, lambda x: 3 * x - 500, torch.from_numpy])
def test_gain_and_offset_change_nothing(rescale):
    assert track(rescale(RECORD))[0].bearing_deg == pytest.approx(track(RECORD)[0].bearing_deg, abs=1e-3)


def test_power_gives_the_track_that_decibels_do():
    (found,) = track(10 ** (RECORD / 10))
    assert len(found.rows) == 200 and error(found, track(RECORD)[0].columns).max() < 0.2


@pytest.mark.parametrize("lose", [np.nan, -np.inf, "mask"])
def test_lost_pings_do_not_break_a_track(lose):
    lost = np.broadcast_to(((ROWS % 9 == 0) | (abs(ROWS - 100) < 20))[:, None], RECORD.shape)
    (found,) = track(np.ma.array(RECORD, mask=lost) if lose == "mask" else np.where(lost, lose, RECORD))
    assert found.rows[0] < 2 and found.rows[-1] == 199 and error(found, PATH).max() < 1


@pytest.mark.parametrize(
    ("time", "turn"), [("up", np.flipud), ("right", np.transpose), ("left", lambda x: x.T[:, ::-1])]
)
def test_time_can_run_any_way(time, turn):
    plain, turned = track(RECORD), track(turn(RECORD), time=time)
    assert np.array_equal(turned[0].bearing_deg, plain[0].bearing_deg)
    assert np.array_equal(turned.mask, turn(plain.mask))


@pytest.mark.parametrize("width", [128, 123])
def test_only_a_closed_circle_wraps(width):
    path = width - 30 + 0.3 * ROWS
    record = drawn(path, width)
    (found,) = track(record)
    assert len(found.rows) == 200 and error(found, path, width).max() < 0.6
    assert found.bearing_deg.min() >= -180 and found.bearing_deg.max() < 180
    (repeated,) = track(np.column_stack([record, record[:, 0]]), bearings=(-180, 180))
    assert repeated.bearing_deg == pytest.approx(found.bearing_deg)
    assert len(track(record, bearings=(0, 180))) == 2


@pytest.mark.parametrize("rate", [0.08, 0.25])
def test_crossing_tracks(rate):
    paths = 64 + np.outer((rate, -rate), np.arange(400) - 200)
    tracks = track(drawn(paths))
    assert [len(found.rows) for found in tracks] == [400, 400]
    assert max(error(found, path).max() for found, path in zip(tracks, paths, strict=True)) < 2.5


def test_a_track_starts_and_ends_with_its_target():
    (found,) = track(drawn(np.where(abs(ROWS - 100) <= 50, PATH, np.nan)))
    assert found.rows[[0, -1]] == pytest.approx([50, 150], abs=6)


@pytest.mark.parametrize("zoom", [3, 8])
def test_an_enlarged_picture(zoom):
    (found,) = track(RECORD.repeat(zoom, 0).repeat(zoom, 1))
    path = (PATH.repeat(zoom) + 0.5) * zoom - 0.5
    assert len(found.rows) == 200 * zoom and error(found, path, 128 * zoom).mean() < 0.3 * zoom


def test_an_enlarged_picture_keeps_its_bearings_where_windows_meet(monkeypatch):
    monkeypatch.setattr(follower, "WINDOW_ROWS", (150, 150))
    path = 120 + 0.1 * np.arange(450)
    (found,) = track(drawn(path, snr=8).repeat(4, 0))
    assert error(found, path.repeat(4)).max() < 1


@pytest.mark.parametrize("zoom", [1, 4])
@pytest.mark.parametrize(("max_gap", "count"), [(None, 2), (1e9, 1)])
def test_a_year_between_two_rows(zoom, max_gap, count):
    record = drawn(np.full(200, 40.0), snr=8).repeat(zoom, 0)
    times = np.arange(len(record)) + 3e7 * (np.arange(len(record)) >= len(record) / 2)
    assert len(track(record, times=times, max_gap=max_gap)) == count


def test_a_running_average_of_rows_adds_no_tracks():
    path = 50 + 0.3 * np.arange(400)
    (found,) = track(lfilter([1], [1, -0.9], drawn(path, 360, snr=2), axis=0))
    assert len(found.rows) > 380 and error(found, path, 360).mean() < 3  # the average lags by 9 rows


def test_chunks_leave_no_seam(monkeypatch):
    record = long_record(2100)
    chunked = track(record)
    monkeypatch.setattr(follower, "WINDOW_ROWS", (4096, 4096))
    whole = track(record)
    assert [len(found.rows) for found in chunked] == [len(found.rows) for found in whole] == [2100] * 3
    for one, other in zip(chunked, whole, strict=True):
        assert error(one, other.columns, 1200).mean() < 0.05


@pytest.mark.parametrize(
    ("record", "options", "message"),
    [
        (np.zeros(100), {}, r"shape \(100,\)"),
        (np.zeros((20, 20, 3)), {}, "two axes"),
        (np.zeros((20, 20), complex), {}, "magnitude"),
        (np.broadcast_to(0.0, (10**6, 1200)), {}, "limit of 150,000,000"),
        (np.broadcast_to(0.0, (1200, 86_400)), {}, "does time run across"),
        (RECORD, {"bearings": (5, 5)}, "bearings must span"),
        (RECORD, {"bearings": (0, 720)}, "bearings must span"),
        (RECORD, {"seconds_per_row": np.nan}, "seconds per row"),
        (RECORD, {"min_length": -1}, "least length"),
        (RECORD, {"max_gap": np.inf}, "longest gap"),
        (RECORD, {"time": "across"}, "down, up, right, left"),
    ],
)
def test_bad_arguments_are_named(record, options, message):
    with pytest.raises(ValueError, match=message):
        track(record, **options)


@pytest.mark.parametrize("sweeps", [True, False])
@pytest.mark.parametrize("wrap", [True, False])
def test_the_network_keeps_any_size(sweeps, wrap):
    assert Tracker(sweeps=sweeps).eval()(torch.randn(2, 1, 21, 37), wrap).shape == (2, 1, 21, 37)
    assert MotionTracker(sweeps=sweeps).eval()(torch.randn(2, 3, 21, 37), wrap).shape == (2, 4, 21, 37)


def test_a_tracker_of_format_1_still_tracks():
    paths = 64 + np.outer((0.25, -0.25), ROWS - 100)
    tracks = track(drawn(paths), model=Path(__file__).parents[1] / "format1" / "tracker.safetensors")
    assert [len(found.rows) for found in tracks] == pytest.approx([200, 200], abs=10)
    assert max(error(found, path).max() for found, path in zip(tracks, paths, strict=True)) < 2.5
