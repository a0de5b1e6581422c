import csv

import numpy as np
import pytest
from PIL import Image

from btrkernels.models.simulate.paper import (
    COLUMNS,
    ROWS,
    SPLITS,
    Case,
    PaperRecords,
    Window,
    render,
    target_columns,
)

from ..training.test_commands import command


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("pd100-snr15", [19_164, 300, 1_000]),
        ("pd50-snr5", [19_164, 300, 1_000]),
        ("composite", [40_500, 2_700, 2_700]),
    ],
)
def test_sets_have_the_papers_sizes(name, sizes):
    assert [len(PaperRecords(name, split)) for split in SPLITS] == sizes


def test_the_composite_deals_out_nine_cases():
    assert {PaperRecords().case(index) for index in range(9)} == {
        Case(pd, snr) for pd in (0.5, 0.8, 1.0) for snr in (5, 10, 15)
    }


def test_a_record_depends_on_its_set_split_seed_and_index_alone():
    image, label = PaperRecords()[3]
    assert (image.shape, image.dtype, label.dtype) == ((700, 1200), np.uint8, bool)
    assert np.array_equal(image, PaperRecords()[3][0])
    others = [PaperRecords(split="validation"), PaperRecords(split="test"), PaperRecords(seed=1)]
    labels = [label, PaperRecords()[4][1], *(records[3][1] for records in others)]
    assert len({one.tobytes() for one in labels}) == len(labels)


def test_a_third_of_the_records_hold_two_targets_that_move_as_ships_can():
    rng = np.random.default_rng(0)
    records = [target_columns(rng) for _ in range(600)]
    assert np.mean([len(columns) == 2 for columns in records]) == pytest.approx(1 / 3, abs=0.05)
    steps = (np.diff(np.vstack(records)) + COLUMNS // 2) % COLUMNS - COLUMNS // 2
    assert 2 <= np.abs(steps).max() <= 3  # 0.5°/s of turn, the sinusoid and the target's own motion


@pytest.mark.parametrize("snr", [5, 10, 15])
def test_noise_has_the_stated_level(snr):
    image, label = render(np.random.default_rng(0), np.empty((0, ROWS), int), Case(1, snr), Window())
    assert np.quantile(image, 0.8413) / 255 == pytest.approx(10 ** (-snr / 20), rel=0.02)
    assert not label.any()


def test_a_target_shows_in_its_share_of_rows_is_labelled_in_all_and_wraps():
    image, label = render(np.random.default_rng(0), np.zeros((1, ROWS), int), Case(0.5, 200), Window())
    shown = image[:, 0] == 255
    assert shown.mean() == pytest.approx(0.5, abs=0.06)
    assert label[:, 0].all() and label.sum() == ROWS
    assert np.array_equal(image[:, 1], image[:, -1])
    sigmas = (-2 * np.log(image[shown, 1] / 255)) ** -0.5
    assert (sigmas.min(), sigmas.max()) == pytest.approx((1, 3), abs=0.1)


def test_a_target_with_gaps_is_silent_in_long_runs_for_a_third_of_the_time_and_stays_labelled():
    rng, window = np.random.default_rng(0), Window(width=1)
    records = [render(rng, np.zeros((1, ROWS), int), Case(1, 200, gaps=True), window) for _ in range(20)]
    assert np.mean([image == 0 for image, _ in records]) == pytest.approx(1 / 3, abs=0.03)
    for image, label in records:
        runs = np.diff(np.flatnonzero(np.diff(image[:, 0])))
        assert 32 <= runs.min() <= 96 and runs.max() == 2 * runs.min() and label.all()


def test_a_crop_holds_a_target():
    for index in range(20):
        image, label = PaperRecords(crop=(32, 48))[index]
        assert image.shape == (32, 48) and label.any()


def test_simulate_writes_a_data_folder_and_never_overwrites(tmp_path):
    words = ["simulate", "btr", "--out", tmp_path, "--count", 2, "--split", "test", "--seed", 4]
    assert command(*words) == 0
    image, label = PaperRecords(split="test", seed=4)[1]
    assert np.array_equal(Image.open(tmp_path / "images/test_00001.png"), image)
    assert np.array_equal(Image.open(tmp_path / "masks/test_00001.png"), 255 * label)
    rows = list(csv.DictReader((tmp_path / "records.csv").read_text().splitlines()))
    assert [row["snr_db"] for row in rows] == ["15", "10"]
    assert "not empty" in command(*words)


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [("--dataset", "pd10", "composite"), ("--split", "val", "validation"), ("--count", 40_501, "has 40500")],
)
def test_simulate_names_a_bad_option(tmp_path, option, value, message):
    assert message in command("simulate", "btr", "--out", tmp_path / "new", option, value)
    assert not (tmp_path / "new").exists()
