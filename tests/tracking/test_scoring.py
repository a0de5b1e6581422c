import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from btrkernels.models.tracking.scoring import Points, Score, compare, matching, score

from ..training.test_commands import command


def points(*tracks):
    """From (number, times, bearings), each of which may be one value."""
    columns = zip(*(np.broadcast_arrays(*map(np.atleast_1d, track)) for track in tracks), strict=True)
    return Points.of(*map(np.concatenate, columns))


def apart(first, second):
    return min(abs(first - second) % 360, -abs(first - second) % 360)


def pairings(found, true):
    """The errors of every way to pair some bearings one to one."""
    for count in range(min(len(found), len(true)) + 1):
        for some, others in itertools.product(
            itertools.combinations(found, count), itertools.permutations(true, count)
        ):
            yield list(map(apart, some, others))


# For each (track, row), a bearing close to north.
scattered = st.dictionaries(st.tuples(st.integers(0, 3), st.integers(0, 5)), st.integers(-6, 6), max_size=16)


def from_cells(cells, turns=0):
    tracks, rows = np.reshape(list(cells), (-1, 2)).T
    return Points.of(tracks, 0.1 * rows, np.array(list(cells.values())) + 360 * turns)


@given(scattered, scattered, st.booleans(), st.integers(-1, 1), st.sampled_from([2, 1000]))
def test_pairs_and_gospa_against_every_pairing(found, true, complete, turns, block):
    rows = {row for _, row in [*true, *(found if complete else [])]}
    pairs = squares = 0
    for row in rows:
        sides = [[bearing for (_, at), bearing in side.items() if at == row] for side in (found, true)]
        allowed = [errors for errors in pairings(*sides) if max(errors, default=0) <= 3]
        pairs += max(map(len, allowed))
        squares += min(
            sum(np.square(errors)) + 4.5 * (sum(map(len, sides)) - 2 * len(errors)) for errors in allowed
        )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(matching, "_BLOCK_POINTS", block)
        got = score(from_cells(found, turns), from_cells(true), 3, complete=complete, seconds_per_row=0.1)
    scored = sum(row in rows for _, row in found)
    assert got == Score(
        scored, pairs, len(true), pairs, got.switches, len(found) - scored, got.gospa_squares, len(rows)
    )
    assert got.gospa_squares == pytest.approx(squares)


@given(scattered, scattered, st.integers(1, 3))
def test_reach_against_every_pair(found, true, rows):
    def near(side, other):
        return [
            any(abs(row - at) <= rows and apart(bearing, to) <= 2 for (_, at), to in other.items())
            for (_, row), bearing in side.items()
        ]

    got = compare(from_cells(found, 1), from_cells(true), 2, 0.1 * rows)
    assert (list(got.right), list(got.recalled)) == (near(found, true), near(true, found))


@pytest.mark.parametrize("seconds", [0, 2])
@pytest.mark.parametrize(
    ("runs", "switches"),
    [
        ([(1, 20)], 0),
        ([(1, 5), (2, 5)], 1),
        ([(1, 9), (2, 4), (1, 9)], 0),
        ([(1, 9), (2, 5), (1, 9)], 2),
        ([(1, 9), (2, 4), (3, 9)], 1),
        ([(1, 4), (2, 9)], 0),
    ],
)
def test_switches_ignore_short_runs(runs, switches, seconds):
    numbers = np.repeat(*np.transpose(runs))
    times = np.arange(len(numbers))
    found, true = points((numbers, times, 10), (7, times, 50)), points((1, times, 10), (2, times, 50))
    assert score(found, true, 1, seconds).switches == switches


@pytest.mark.parametrize(("found_step", "true_step"), [(1, 7), (7, 1), (2, 3), (5, 5)])
def test_other_grids_are_interpolated_across_north(found_step, true_step):
    found_times, true_times = np.arange(0, 141, found_step), np.arange(0.4, 139, true_step)
    found = points((1, found_times, (300 + found_times) % 360))
    got = score(found, points((1, true_times, true_times - 60)), 0.01)
    assert got.recall == got.precision == 1 and got.true == len(true_times) and got.gospa < 1e-9


def test_true_tracks_may_each_have_their_own_times():
    true = points(*((number, np.arange(10 + 3 * number, 90, 10), 40 * number) for number in range(3)))
    found = points(
        *((number, np.arange(5 + 3 * number, 86 + 3 * number), 40 * number) for number in range(3))
    )
    assert score(found, true, 1).f1 == 1


def test_a_gap_is_not_filled():
    true = points((1, np.arange(30), 10))
    assert score(points((1, np.r_[:10, 11:20, 25:30], 10)), true, 1).recalled == 24


def test_scores_pool_by_their_counts():
    true = points((1, np.arange(10), 10))
    pooled = score(points((1, np.arange(10), 11)), true, 2) + score(true[:0], true[:5], 2)
    assert (pooled.precision, pooled.recall, pooled.f1) == pytest.approx((1, 2 / 3, 0.8))
    assert pooled.gospa == pytest.approx(math.sqrt((10 * 1 + 5 * 2) / 15))


@pytest.fixture
def files(tmp_path):
    tracks, truth = tmp_path / "$a_{.tracks.csv", tmp_path / "truth.csv"
    lines = (f"{1 + (row > 9)},{row},{10 + 9 * (row > 17)},0.9\n" for row in range(22))
    tracks.write_text("track,time_s,bearing_deg,confidence\n" + "".join(lines))
    truth.write_text("track,time_s,bearing_deg\n" + "".join(f"whale,{row},11\n" for row in range(20)))
    return tracks, truth


def test_the_command(files, tmp_path, capsys):
    assert command("score", *files, "--degrees", 2, "--out", tmp_path) == 0
    said = capsys.readouterr()
    assert said.out.split()[:2] == ["F1", "0.900"] and "2 found points" in said.err
    table = np.genfromtxt(tmp_path / "$a_{.score.csv", delimiter=",", names=True)
    assert [table[name] for name in ("f1", "switches", "false", "missed")] == [0.9, 1, 2, 2]
    assert table["gospa_deg"] == pytest.approx(math.sqrt((18 * 1 + 2 * 4) / 20))
    assert Image.open(tmp_path / "$a_{.score.png").format == "PNG"
    assert "--overwrite" in command("score", *files, "--out", tmp_path)


def test_empty_files(files, tmp_path, capsys):
    (empty := tmp_path / "empty.csv").write_text("track,time_s,bearing_deg,confidence\n")
    assert command("score", empty, files[1]) == 0
    assert "20 of 20 true points are missed" in capsys.readouterr().out
    assert "--complete" in command("score", files[0], empty)
    assert command("score", files[0], empty, "--complete") == 0
    assert "22 of 22 found points are false" in capsys.readouterr().out


def test_files_with_no_time_in_common_get_a_warning(files, capsys):
    files[1].write_text("track,time_s,bearing_deg\n1,3600,10\n1,3601,10\n")
    assert command("score", *files) == 0
    assert "time zones" in capsys.readouterr().err


@pytest.mark.parametrize(
    "option", [("--degrees", 0), ("--degrees", "nan"), ("--seconds", -1), ("--seconds", "inf")]
)
def test_bad_tolerances(files, option):
    assert "tolerance" in command("score", *files, *option)
