import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from btrkernels.models import track
from btrkernels.models.extras import extras_by_package
from btrkernels.models.tracking.demo import track_simulated

from ..training.test_commands import command
from .scenes import drawn

RECORD = drawn(40 + 0.2 * np.arange(120))


@pytest.fixture
def saved(tmp_path):
    np.save(tmp_path / "a.npy", RECORD)
    return tmp_path / "a.npy"


def test_the_three_files(tmp_path):
    np.save(file := tmp_path / "$x_{ 声.npy", RECORD.T)
    options = ["--bearings", "-90:90", "--seconds-per-row", 0.1, "--time", "right"]
    assert command("track", file, "--out", tmp_path, *options) == 0
    want = track(RECORD, bearings=(-90, 90), seconds_per_row=0.1)
    table = np.genfromtxt(file.with_suffix(".tracks.csv"), delimiter=",", names=True)
    assert table.dtype.names == (
        *("track", "time_s", "bearing_deg", "confidence"),
        *("level", "bearing_rate_deg_s", "bearing_error_deg"),
    )
    assert set(table["track"]) == {1}
    for name in table.dtype.names[1:]:
        assert table[name] == pytest.approx(getattr(want[0], name), abs=1e-3)
    assert np.array_equal(Image.open(file.with_suffix(".mask.png")), 255 * want.mask.T)
    pixels = np.asarray(Image.open(file.with_suffix(".plot.png")).convert("RGB"))
    assert (np.ptp(pixels, axis=2) > 100).sum() > 500  # only the tracks have colour


@pytest.mark.parametrize(
    ("form", "zone"), [("%d/%m/%Y %H:%M:%S", None), ("%Y-%m-%dT%H:%M:%S+02:00", "Etc/GMT-2")]
)
def test_a_record_with_dates_gives_time_stamps(tmp_path, form, zone):
    stamps = pd.date_range("2024-02-01 23:59", periods=120, freq="2s")
    track(RECORD, times=stamps.strftime(form).to_numpy(str)).to_csv(tmp_path / "a.csv")
    table = pd.read_csv(tmp_path / "a.csv", parse_dates=["timestamp"])
    assert list(table.timestamp) == list(stamps.tz_localize(zone))


def test_stone_soup_reads_the_tracks(tmp_path):
    readers = pytest.importorskip("stonesoup.reader.generic")
    track(RECORD, times=pd.date_range("2024-05-01", periods=120, freq="s")).to_csv(tmp_path / "a.csv")
    reader = readers.CSVGroundTruthReader(
        tmp_path / "a.csv", ["bearing_deg"], "timestamp", path_id_field="track"
    )
    *_, (_, (path,)) = reader
    assert len(path) == 120 and path[-1].timestamp == pd.Timestamp("2024-05-01 00:01:59")


def test_no_tracks_says_why(tmp_path, saved, capsys):
    assert command("track", saved, "--out", tmp_path, "--min-length", 500, "--max-gap", 10) == 0
    assert "No tracks: none lasts the least length" in capsys.readouterr().out


def test_a_bad_file_stops_no_other_and_equal_stems_do_not_collide(tmp_path, saved, capsys):
    (tmp_path / "bad.png").write_text("no picture")
    np.savetxt(tmp_path / "a.csv", np.zeros((20, 20)))
    files = [tmp_path / "bad.png", saved, tmp_path / "missing.npy", tmp_path / "a.csv"]
    assert command("track", *files, "--out", tmp_path / "out") == 1
    errors = capsys.readouterr().err.splitlines()
    assert len(errors) == 2 and "bad.png" in errors[0] and "missing.npy" in errors[1]
    lengths = {path.name: len(path.read_text().splitlines()) for path in tmp_path.glob("out/*.csv")}
    assert lengths == {"a.tracks.csv": 121, "a-2.tracks.csv": 1}


def test_names_and_headers_that_break_libraries_stop_no_other_file(tmp_path, saved, capsys):
    latin, long, vast = (tmp_path / f"{stem}.npy" for stem in (os.fsdecode(b"caf\xe9"), "x" * 248, "vast"))
    for path in (latin, long):
        path.write_bytes(saved.read_bytes())
    with vast.open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f8", "fortran_order": False, "shape": (10**30, 8)}
        )
    assert command("track", latin, long, vast, saved, "--out", tmp_path / "out") == 1
    errors = capsys.readouterr().err.splitlines()
    assert len(errors) == 2 and "too long" in errors[0] and "vast.npy" in errors[1]
    assert sorted(path.name.split(".")[0] for path in tmp_path.glob("out/*")) == ["a"] * 3 + [latin.stem] * 3


def test_an_earlier_calls_tracks_are_replaced_only_with_overwrite(tmp_path, saved, capsys):
    assert command("track", saved, "--out", tmp_path) == 0
    assert "-180° to 177.188° (assumed), time running down at 1 s a row (assumed)" in capsys.readouterr().out
    before = (tmp_path / "a.tracks.csv").read_text()
    assert "--overwrite" in command("track", saved, "--out", tmp_path, "--seconds-per-row", 2)
    assert (tmp_path / "a.tracks.csv").read_text() == before
    assert command("track", saved, "--out", tmp_path, "--seconds-per-row", 2, "--overwrite") == 0
    assert (tmp_path / "a.tracks.csv").read_text() != before


def test_an_input_is_never_overwritten(tmp_path, saved):
    assert "would be overwritten" in command("track", saved, tmp_path / "a.mask.png", "--out", tmp_path)


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--bearings", "0-180", "FIRST:LAST"),
        ("--seconds-per-row", 0, "above 0"),
        ("--max-gap", -1, "0 or more seconds"),
        ("--colormap", "rainbo", "colour map"),
        ("--model", "nowhere", "no checkpoint"),
    ],
)
def test_a_bad_option_gets_one_line(tmp_path, saved, option, value, message):
    assert message in command("track", saved, "--out", tmp_path / "out", option, value)


@pytest.mark.parametrize(
    "recipe", [["tracker"], ["btr-paper", "--set", "network.backbone=resnet18"]], ids=lambda words: words[0]
)
def test_another_model_is_used(tmp_path, saved, recipe, monkeypatch):
    monkeypatch.setattr("btrkernels.models.data.simulated.PaperDataset.__len__", lambda _: 2)
    monkeypatch.setattr("btrkernels.models.data.simulated.SceneDataset.__len__", lambda _: 2)
    settings = ["training.steps=1", "training.batch_size=2", "training.workers=0", "data.crop=[32,32]"]
    settings += ["data.validation_crop=[32,32]"] * (recipe[0] == "btr-paper")
    assert command("train", *recipe, "--out", tmp_path / "run", *(f"--set={each}" for each in settings)) == 0
    assert command("track", saved, "--out", tmp_path, "--model", tmp_path / "run") == 0
    assert not np.array_equal(Image.open(tmp_path / "a.mask.png"), 255 * track(RECORD).mask)


def test_track_needs_only_the_base_install(tmp_path, saved):
    absent = sorted(extras_by_package().keys() - {"pydantic"})  # which Typer brings
    code = f"import sys; sys.modules.update(dict.fromkeys({absent})); "
    code += "from btrkernels.models.cli import main; main()"
    words = [sys.executable, "-c", code, "track", saved, "--out", tmp_path]
    assert "1 track" in subprocess.run(words, capture_output=True, text=True, check=True).stdout


def test_the_demo_finds_its_five_targets(tmp_path):
    tracks, files = track_simulated(tmp_path)
    assert len(tracks) == 5 and min(len(found.rows) for found in tracks) > 680
    assert sorted(files) == sorted(tmp_path.iterdir())
    with pytest.raises(FileExistsError):
        track_simulated(tmp_path)
    track_simulated(tmp_path, overwrite=True)
