"""What the names of columns and vectors say, and which of several is taken."""

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from btrkernels.models import read_record
from btrkernels.models.io.records.axes import Axes

TIMES, BEARINGS = 10.0 * np.arange(20), 40.0 + 3 * np.arange(20)
NOISE = np.random.default_rng(0).normal(size=(20, 20))


def listed(tmp_path, columns):
    pd.DataFrame(columns).to_csv(tmp_path / "a.csv", index=False)
    return read_record(tmp_path / "a.csv")


@pytest.mark.parametrize(
    "columns",
    [
        {"Time": TIMES, "Bearing (°T)": BEARINGS},
        {"BRG T": BEARINGS, "t": TIMES},
        {"duration_sec": NOISE[0], "time_s": TIMES, "bearing": BEARINGS},
        {"rate (deg/sec)": NOISE[0], "time": TIMES, "bearing": BEARINGS},
        {"time": TIMES, "elevation angle": NOISE[0], "azimuth angle": BEARINGS},
        {"Time (usec)": 1e6 * TIMES, "bearing_mrad": 1e3 * np.radians(BEARINGS)},
    ],
    ids=" and ".join,
)
def test_a_list_gives_its_times_and_bearings(tmp_path, columns):
    detections = listed(tmp_path, columns)
    np.testing.assert_allclose([detections.times, detections.bearings], [TIMES, BEARINGS])


def test_a_header_in_degrees_true_is_one_of_bearings(tmp_path):
    axes = Axes.of(listed(tmp_path, dict(zip((f"{each:g}°T" for each in BEARINGS), NOISE, strict=True))))
    assert axes.time == "down" and np.array_equal(axes.bearings, BEARINGS)


@pytest.mark.parametrize(("first", "last"), [(0, 86_000), (85_000, 88_000)], ids=["a day", "past midnight"])
def test_a_list_in_no_order_keeps_its_intervals(tmp_path, first, last):
    times = np.random.default_rng(0).uniform(first, last, 500)
    read = listed(tmp_path, {"time": times % 86_400, "bearing": 40}).times
    np.testing.assert_allclose(read - read[0], times - times[0])


def test_a_matrix_takes_the_axes_in_its_own_group(tmp_path):
    runs = {f"run{n}": {"btr": NOISE, "time": TIMES + n, "bearing": BEARINGS + n} for n in (1, 2, 3)}
    savemat(tmp_path / "a.mat", runs)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({f"{run}/{name}": runs[run][name] for run in runs for name in runs[run]})
    for name, variable in (("a.mat", "run2.btr"), ("a.h5", "run2/btr")):
        axes = Axes.of(read_record(tmp_path / name, variable=variable))
        np.testing.assert_array_equal([axes.times, axes.bearings], [TIMES + 2, BEARINGS + 2])
