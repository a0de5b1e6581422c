import numpy as np
import pandas as pd
import pytest

from btrkernels.models import Segmenter, track
from btrkernels.models.data.labelled_records import read_scenes

from ..training.test_commands import command
from .scenes import drawn, error

ROWS = np.arange(120)
PATH = 100 + 0.4 * ROWS  # through the end of 128 columns


def save(folder, bearings, rows=ROWS):
    np.save(folder / "a.npy", drawn(PATH))
    truth = {"track": "ship", "time_s": 2 * rows, "bearing_deg": bearings[rows]}
    pd.DataFrame(truth).to_csv(folder / "a.truth.csv", index=False)


@pytest.mark.parametrize("turning", [1, -1])
@pytest.mark.parametrize("every", [1, 17])
def test_the_truth_is_placed_on_the_record(tmp_path, turning, every):
    save(tmp_path, turning * PATH * 360 / 128 % 360, ROWS[::every])
    (scene,) = read_scenes(tmp_path, (0, turning * 360 * 127 / 128), 2)
    assert scene.wrap and scene.sounding.all()
    assert (scene.columns[0] - PATH + 64) % 128 == pytest.approx(np.full(120, 64))


def test_wrong_or_missing_axes_and_files_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"STEM\.truth\.csv"):
        read_scenes(tmp_path, None, None)
    save(tmp_path, PATH)
    for bearings, step, message in [
        (None, 2, "data.bearings"),
        ((0, 180), 1, "outside"),
        ((0, 90), 2, "outside"),
    ]:
        with pytest.raises(ValueError, match=message):
            read_scenes(tmp_path, bearings, step)
    (tmp_path / "a.png").touch()
    with pytest.raises(ValueError, match=r"one record of the same stem, and has a\.npy, a\.png"):
        read_scenes(tmp_path, (0, 180), 2)


def test_fine_tuning_starts_from_the_shipped_weights(tmp_path, monkeypatch):
    monkeypatch.setattr("btrkernels.models.data.simulated.SceneDataset.__len__", lambda _: 4)
    save(tmp_path, PATH * 360 / 128)
    settings = ["training.steps=2", "training.batch_size=4", "data.crop=[64,64]", "data.seconds_per_row=2"]
    words = ["--data", tmp_path, "--out", tmp_path / "run", *(f"--set={each}" for each in settings)]
    assert command("train", "tracker-finetune", *words, "--set=data.bearings=[0,357.1875]") == 0
    (found,) = track(drawn(PATH), model=tmp_path / "run")
    assert error(found, PATH).mean() < 0.3
    assert not np.array_equal(found.confidence, track(drawn(PATH))[0].confidence)
    assert command("evaluate", tmp_path / "run") == 0
    with pytest.raises(ValueError, match="track --model"):
        Segmenter(tmp_path / "run")


def test_a_network_and_data_that_do_not_suit_are_named(tmp_path):
    assert "from masks" in command("train", "motion-tracker", "--set=data.motion=false", "--out", tmp_path)
