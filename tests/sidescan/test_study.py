import csv
import shutil
from collections import defaultdict
from pathlib import Path

import filelock
import numpy as np
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

from btrkernels.models.cli import app
from btrkernels.models.data.source import folder
from btrkernels.models.networks.checkpoint import load_checkpoint
from btrkernels.models.sidescan.arms import arm_name, arm_recipe
from btrkernels.models.sidescan.study import study
from btrkernels.models.training.recipe import load_recipe
from btrkernels.models.training.trainer import Trainer
from tests.data.folders import ENCODINGS, scene, write_group, write_pair

RIVER = Path(__file__).parents[3] / "shared/data/river-sidescan"
GROUPS = ("=1+1", "sand, $fine$")
TINY = {
    "network.width": 8,
    "network.depth": 1,
    "network.batch_norm": True,
    "data.resize": 16,
    "data.noise": False,
    "optimizer.learning_rate": 0.01,
    "training.batch_size": 2,
    "training.validate_every": 20,
    "training.mixed_precision": "no",
}


def run_study(data, out, *options):
    settings = [word for key, value in TINY.items() for word in ("--set", f"{key}={value}")]
    arguments = ["study", str(data), "--out", str(out), "--folds", "2", *settings, *options]
    return CliRunner().invoke(app, arguments, catch_exceptions=False).output


def tiny_recipe(data):
    return load_recipe("seabed", TINY | {"data.path": str(data), "data.folds": 2, "training.steps": 4})


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    for seed, group in enumerate(GROUPS):
        write_group(root / group, 10, [ENCODINGS["RGB"]], name="@line{}_" + f"{seed}.png", seed=seed)
    return root


@pytest.fixture(scope="module")
def finished(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("study")
    return out, run_study(data, out, "--epochs", "60", "--recording", r"line\d")


def test_each_group_and_all_are_tested_on_each_group_with_means(finished):
    rows = read_csv(finished[0] / "results.csv")
    assert list(rows[0]) == ["train", "test", "loss", "fold", "class", "precision", "recall", "iou"]
    ious = defaultdict(dict)
    for row in rows:
        ious[row["train"], row["test"], row["class"]][row["fold"]] = float(row["iou"])
    names = ["'=1+1", GROUPS[1]]
    classes = ["background", "highlight", "shadow"]
    assert set(ious) == {(a, b, c) for a in [*names, "all"] for b in names for c in classes}
    for folds in ious.values():
        assert folds["mean"] == pytest.approx((folds["1"] + folds["2"]) / 2, abs=1e-4)
        assert folds["mean"] > 0.5


def test_contacts_are_scored_in_a_table_of_their_own(finished):
    rows = read_csv(finished[0] / "detection.csv")
    assert list(rows[0])[4:] == ["class", "detection_rate", "false_contacts_per_image"]
    assert [(row["class"], row["fold"]) for row in rows] == [("highlight", f) for f in ("1", "2", "mean")] * 6
    assert {(row["detection_rate"], row["false_contacts_per_image"]) for row in rows} == {
        ("1.0000", "0.0000")
    }


def test_a_score_is_that_of_the_kept_network_on_the_test_images(data, finished):
    test = folder(data, recording=r"line\d", folds=2, resize=16).test.of_group(GROUPS[1])
    images, labels = (np.stack(column) for column in zip(*test, strict=True))
    network = load_checkpoint(finished[0] / "runs/ce" / GROUPS[0] / "fold2").network()
    predicted, labelled = network(torch.from_numpy(images)).argmax(1).numpy() == 1, labels == 1
    hits = (predicted & labelled).sum()
    key = ["'=1+1", GROUPS[1], "ce", "2", "highlight"]
    (row,) = (row for row in read_csv(finished[0] / "results.csv") if list(row.values())[:5] == key)
    want = [hits / predicted.sum(), hits / labelled.sum(), hits / (predicted | labelled).sum()]
    assert [float(row[name]) for name in ("precision", "recall", "iou")] == pytest.approx(want, abs=1e-4)


def test_the_split_is_listed_as_text_and_keeps_recordings_whole_across_groups(finished):
    rows = read_csv(finished[0] / "split.csv")
    assert len(rows) == 20
    assert all(row["image"].startswith("'@line") for row in rows)
    assert len({(row["recording"], row["part"]) for row in rows}) == 10
    assert sum(row["part"] == "test" for row in rows) == 4


def test_the_mapping_is_printed_and_stored_and_the_figures_are_drawn(finished):
    out, printed = finished
    mapping = "background=0 highlight=#ff0000 shadow=#00ff00"
    assert mapping in printed
    assert "…" not in printed  # the table is not cut short
    assert load_checkpoint(out / "runs/ce/all/fold1").config["data"]["classes"] == mapping
    for name in ("results.png", "predictions.png"):
        assert np.asarray(Image.open(out / name).convert("L")).std() > 10


def test_an_interrupted_study_resumes_to_the_same_results(data, tmp_path, monkeypatch):
    study(tiny_recipe(data), tmp_path / "unbroken", pooled=True)
    steps, step = [], Trainer.step

    def interrupted_once(self, images, labels, number):
        steps.append(number)
        if len(steps) == 6:
            raise KeyboardInterrupt
        return step(self, images, labels, number)

    monkeypatch.setattr(Trainer, "step", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        study(tiny_recipe(data), tmp_path / "resumed", pooled=True)
    study(tiny_recipe(data), tmp_path / "resumed", pooled=True)
    assert steps.count(4) == 2  # the first fold was not trained again
    assert read_csv(tmp_path / "resumed/results.csv") == read_csv(tmp_path / "unbroken/results.csv")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--epochs", "61"], "differs in training.epochs"),
        (["--epochs", "60", "--loss", "mtl"], "add --loss ce"),
        (["--epochs", "60", "--pooled"], "without --pooled"),
    ],
)
def test_another_study_never_replaces_the_results(data, finished, options, message):
    before = (finished[0] / "results.csv").read_bytes()
    with pytest.raises(FileExistsError, match=message):
        run_study(data, finished[0], "--recording", r"line\d", *options)
    assert (finished[0] / "results.csv").read_bytes() == before


def test_a_study_replaces_only_the_results_that_it_wrote(data, tmp_path):
    (tmp_path / "theirs/runs").mkdir(parents=True)
    (tmp_path / "theirs/results.csv").write_text("mine")
    with pytest.raises(FileExistsError, match="holds no study"):
        study(tiny_recipe(data), tmp_path / "theirs", pooled=True)
    assert (tmp_path / "theirs/results.csv").read_text() == "mine"

    study(tiny_recipe(data), out := tmp_path / "ours", ["ce"], pooled=True)
    study(tiny_recipe(data), out, ["ce", "tl"], pooled=True)
    (out / "results.csv").write_text("edited")
    with pytest.raises(FileExistsError, match=r"results\.csv exists.*--overwrite"):
        study(tiny_recipe(data), out, ["ce", "tl"], pooled=True)
    study(tiny_recipe(data), out, ["ce", "tl"], pooled=True, overwrite=True)
    assert {row["loss"] for row in read_csv(out / "results.csv")} == {"ce", "tl"}


def test_two_studies_cannot_share_a_folder(data, tmp_path):
    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(FileExistsError, match="another process"):
        study(tiny_recipe(data), tmp_path)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((6800, 83), [], "squash them to 32×32.*seabed-tiles"),
        ((24, 28), ["--loss", "ce", "--loss", "weighted-mtl"], "class weights do nothing for mtl"),
        ((24, 28), ["--set", "data.folds=four"], "data.folds = 'four': should be a valid integer"),
    ],
)
def test_a_study_that_would_mislead_is_refused_before_it_starts(tmp_path, shape, options, message):
    write_group(tmp_path / "data", 5, shape=shape, classes=2)
    with pytest.raises(ValueError, match=message):
        arguments = ["study", str(tmp_path / "data"), "--out", str(tmp_path / "out"), *options]
        CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert not (tmp_path / "out").exists()


def test_a_faulty_mask_stops_the_study_before_anything_is_written(data, tmp_path):
    shutil.copytree(data, tmp_path / "data")
    (tmp_path / "data" / GROUPS[1] / "masks/@line9_1.png").unlink()
    with pytest.raises(ValueError, match=r"line9_1\.png: there is no mask"):
        run_study(tmp_path / "data", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_class_absent_from_a_fold_trains_and_has_no_recall(tmp_path):
    write_group(tmp_path / "data", 9, classes=2)
    write_pair(tmp_path / "data", "rare.png", *scene(0))
    study(tiny_recipe(tmp_path / "data"), tmp_path / "out", ["weighted-ce", "weighted-mtl+sc"])
    rare = next(row for row in read_csv(tmp_path / "out/split.csv") if row["image"] == "rare.png")
    assert rare["part"] != "test"
    rows = read_csv(tmp_path / "out/results.csv")
    assert {row["loss"] for row in rows} == {"weighted-ce", "weighted-mtl+sc"}
    assert {row["recall"] for row in rows if row["class"] == "shadow"} == {""}


@pytest.mark.parametrize("arm", ["ce", "weighted-ce", "tl", "ftl", "mtl+sc", "weighted-mftl+msc"])
def test_an_arm_is_named_for_what_it_trains(arm):
    assert arm_name(arm_recipe(load_recipe("seabed"), arm)) == arm
    assert "+" in arm_name(arm_recipe(load_recipe("seabed", {"network.context": "esc"}), arm))


@pytest.mark.parametrize("arm", ["dice", "mtl+", "mtl+lstm", "../ce"])
def test_an_unknown_arm_is_refused(arm):
    with pytest.raises(ValueError, match="is not a loss"):
        arm_recipe(load_recipe("seabed"), arm)


@pytest.mark.skipif(not RIVER.is_dir(), reason="needs the river side-scan tiles")
def test_the_river_tiles_of_one_pass_stay_together():
    """Two passes have H and L time stamps a second apart, so the pattern stops at the minute."""
    data = folder(RIVER, recording=r"\d{12}")
    assert data.metadata["classes"] == "background=0 target=255"
    parts = [part.samples for part in (data.train, data.validation, data.test)]
    assert sum(map(len, parts)) == 129
    stamps = [{int(sample.image.name.split("_")[1][:14]) for sample in part} for part in parts]
    assert all(abs(a - b) > 1 for i, part in enumerate(stamps) for a in part for b in stamps[i - 1])
