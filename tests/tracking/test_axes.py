"""Bearings and times, from files, from options and from Python."""

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray
from scipy.io import savemat

from btrkernels.models import Detections, read_record, track
from btrkernels.models.io.records.axes import Axes

from .scenes import drawn

ROWS = np.arange(120)
PATH = 20 + 0.2 * ROWS
RECORD = drawn(PATH, 64).round(3)
BEARINGS = np.degrees(np.arccos(np.linspace(1, -1, 64))).round(3)  # even in cosine
TIMES = 100 + 0.5 * ROWS
STAMPS = pd.Timestamp("2024-02-01 23:59:30") + pd.to_timedelta(ROWS, "s")


def table(times=TIMES, name="time", bearings=BEARINGS):
    return pd.DataFrame(RECORD, pd.Index(times, name=name), bearings)


def hdf5(path):
    with h5py.File(path, "w") as file:
        file["run/power"], file["run/azimuth"], file["run/t"] = RECORD, np.radians(BEARINGS), 1000 * TIMES
        file["run/azimuth"].attrs["units"], file["run/t"].attrs["units"] = "rad", "ms"


def netcdf(path, times=TIMES, **options):
    xarray.DataArray(RECORD.T, {"bearing": BEARINGS, "time": times}, name="btr").to_netcdf(path, **options)


FILES = {
    "header.csv": lambda path: table().to_csv(path),
    "german.csv": lambda path: table(name="Zeit").to_csv(path, sep=";", decimal=","),
    "unnamed.csv": lambda path: table(name=None).to_csv(path),
    "words.csv": lambda path: table(1000 * TIMES, "Time (ms)", [f"brg_{b}" for b in BEARINGS]).to_csv(path),
    "position.csv": lambda path: table().assign(lat=21 + ROWS / 1e4, depth=30, note="calm").to_csv(path),
    "latest first.csv": lambda path: table()[::-1].to_csv(path),
    "across.csv": lambda path: table().T.to_csv(path, index_label="bearing"),
    "comment.txt": lambda path: np.savetxt(
        path, table().reset_index(), header=" ".join(["t", *map(str, BEARINGS)])
    ),
    "margins.npy": lambda path: np.save(path, np.block([[np.nan, BEARINGS], [TIMES[:, None], RECORD]])),
    "long form.csv": lambda path: table().rename_axis(columns="bearing").stack().rename("dB").to_csv(path),
    "vectors.mat": lambda path: savemat(path, {"btr": RECORD, "bearing": BEARINGS, "time": TIMES}),
    "across.mat": lambda path: savemat(path, {"btr": RECORD.T, "theta": BEARINGS, "t": TIMES}),
    "vectors.npz": lambda path: np.savez(path, btr=RECORD, bearings_deg=BEARINGS, time_s=TIMES),
    "units.h5": hdf5,
    "classic.nc": lambda path: netcdf(path, engine="scipy"),
    "modern.nc": lambda path: netcdf(path, engine="h5netcdf"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_files_axes_are_used(tmp_path, name):
    FILES[name](tmp_path / name)
    tracks = track(read_record(tmp_path / name))
    assert not tracks.axes.assumed
    assert tracks[0].time_s == pytest.approx(TIMES)
    assert tracks[0].bearing_deg == pytest.approx(np.interp(PATH, np.arange(64), BEARINGS), abs=0.7)


def test_options_override_the_file_and_arithmetic_keeps_its_axes(tmp_path):
    table().to_csv(tmp_path / "a.csv")
    record = read_record(tmp_path / "a.csv")
    (found,) = track(record, bearings=(0, 63), seconds_per_row=2)
    assert found.time_s == pytest.approx(2 * ROWS) and found.bearing_deg == pytest.approx(PATH, abs=0.4)
    assert Axes.of(np.exp(record) + 1).times == pytest.approx(TIMES)
    assert Axes.of(record[10:]).assumed == ("bearings", "times")
    assert np.ndim(record.max()) == 0


CLOCKS = {
    "ISO": STAMPS,
    "with a zone": STAMPS.tz_localize("Etc/GMT-9"),
    "day first": STAMPS.strftime("%d/%m/%Y %H:%M:%S"),
    "month first": STAMPS.strftime("%m/%d/%Y %I:%M:%S %p"),
    "German": STAMPS.strftime("%d.%m.%Y %H:%M:%S"),
    "time of day": STAMPS.strftime("%H:%M:%S"),
    "seconds of the day": (86_370 + ROWS) % 86_400,
    "Unix ms": 1_706_831_970_000 + 1000 * ROWS,
    "a spreadsheet's days": 45_323.5 + ROWS / 86_400,
    "coarse": 1_706_831_970 + (ROWS + 3) // 10 * 10,
}


@pytest.mark.parametrize("clock", CLOCKS)
def test_clocks(tmp_path, clock):
    table(CLOCKS[clock]).to_csv(tmp_path / "a.csv")
    times = Axes.of(read_record(tmp_path / "a.csv")).times
    assert times - times[0] == pytest.approx(ROWS, abs=1e-3)


def test_time_stamps_from_two_columns_from_netcdf_and_from_python(tmp_path):
    table(STAMPS.time).assign(date=STAMPS.date).to_csv(tmp_path / "a.csv")
    netcdf(tmp_path / "a.nc", STAMPS)
    given = Axes.of(RECORD, BEARINGS, STAMPS)
    for axes in (Axes.of(read_record(tmp_path / "a.csv")), Axes.of(read_record(tmp_path / "a.nc")), given):
        assert axes.times == pytest.approx(ROWS) and pd.Timestamp(axes.start) == STAMPS[0]


@pytest.mark.parametrize(
    ("frame", "message", "cure"),
    [
        (table(ROWS - 3 * (ROWS > 50)), "time goes back by 2 s at row 52", {"seconds_per_row": 1}),
        (table(STAMPS.strftime("%M:%S")), "may be hours or minutes", {"seconds_per_row": 1}),
        (table(bearings=np.linspace(-1, 1, 64)), "radians or sines", {"bearings": (-90, 90)}),
        (table(bearings=np.linspace(0, 3000, 64)), "at most 360°", {"bearings": (-90, 90)}),
    ],
)
def test_doubtful_axes_are_refused_until_an_option_replaces_them(tmp_path, frame, message, cure):
    frame.to_csv(tmp_path / "a.csv")
    record = read_record(tmp_path / "a.csv")
    with pytest.raises(ValueError, match=message):
        track(record)
    assert len(track(record, **cure)) == 1


def test_numbered_beams_are_no_bearings(tmp_path):
    table(bearings=[f"beam {number}" for number in range(64)]).to_csv(tmp_path / "a.csv")
    assert Axes.of(read_record(tmp_path / "a.csv")).assumed == ("bearings",)


def test_bearings_through_north_are_reported_as_they_were_given():
    (found,) = track(RECORD, bearings=(330 + np.arange(64)) % 360)
    assert np.abs((found.bearing_deg - 330 - PATH + 180) % 360 - 180).max() < 0.4
    assert found.bearing_deg[0] > 340 and found.bearing_deg[-1] < 20


def test_a_track_keeps_its_number_over_rows_that_the_file_skips():
    rows = np.delete(np.arange(260), np.s_[100:160])
    path = 20 + 0.3 * np.arange(260)
    (found,) = track(drawn(path)[rows], bearings=(0, 127), times=rows)
    assert found.time_s[[0, -1]].tolist() == [0, 259]
    assert found.bearing_deg == pytest.approx(path[found.time_s.astype(int)], abs=1)


@pytest.mark.parametrize("levels", [False, True])
def test_a_list_of_detections(tmp_path, levels):
    rng = np.random.default_rng(0)
    times = rng.uniform(500, 900, 1500)
    bearings = np.where(
        np.arange(1500) < 700, 40 + 0.1 * times + rng.normal(0, 0.5, 1500), rng.uniform(0, 180, 1500)
    )
    columns = {"Time (s)": times, "bearing error": 0.5, "Bearing (deg)": bearings, "call": "click"}
    pd.DataFrame(columns | ({"SNR": rng.normal(size=1500)} if levels else {})).to_csv(tmp_path / "a.csv")
    for source in (read_record(tmp_path / "a.csv"), Detections(times, bearings)):
        (found,) = track(source)
        assert np.ptp(found.time_s) > 380
        assert found.bearing_deg == pytest.approx(40 + 0.1 * found.time_s, abs=1)
    assert track(source, bearings=(0, 180), seconds_per_row=4).mask.shape == (101, 181)
