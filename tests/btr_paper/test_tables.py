import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from PIL import Image
from torch import nn

from btrkernels.models import Data, load_recipe
from btrkernels.models.btr_paper import experiment, scoring
from btrkernels.models.btr_paper.arms import SIZES, Arm
from btrkernels.models.btr_paper.report import markdown
from btrkernels.models.btr_paper.results import Result, fingerprint, read_results
from btrkernels.models.btr_paper.tables import PUBLISHED, TABLES, Job, planned_jobs
from btrkernels.models.io.output import locked
from btrkernels.models.networks import network_class
from btrkernels.models.training.recipe import checked_arguments
from btrkernels.models.training.sources import load_data

from ..training.test_commands import command

PAPER = Path(__file__).parents[3] / "shared" / "papers" / "btr-segmentation.txt"
TINY = ["network.backbone=test_resnet", "network.width=8", "training.steps=1", "data.crop=[32,32]",
        "data.validation_crop=[32,32]", "data.validation_records=1", "data.test_records=1"]  # fmt: skip
MSC, CONTROL = Arm.named("composite/msc/mtl"), Arm.named("composite/none/mtl")


def result(job, hits=50, false=100):
    counts = ((10**6, false), (100 - hits, hits))
    return Result(
        arm=str(job.arm), seed=job.seed, size="cpu", recipe=fingerprint(job.arm.recipe("cpu", job.seed, {})),
        records=1, confusion=counts, low_cut_confusion=counts, windowed=False, kept_step=1, validation_f3=0,
        hardware="test",
    )  # fmt: skip


@pytest.fixture
def trained(monkeypatch):
    """The folders that the command trains into, with the training and the chart left out."""
    folders = []
    monkeypatch.setattr(experiment, "train", lambda recipe, out, quiet: folders.append(out))
    monkeypatch.setattr(experiment, "tested", lambda job, *_: result(job))
    monkeypatch.setattr(experiment, "draw_chart", lambda file, results: None)
    return folders


def test_one_arm_goes_from_training_to_the_table_and_the_chart(tmp_path):
    settings = [word for setting in TINY for word in ("--set", setting)]
    assert command("tables", "--out", tmp_path, "--arm", "composite/none/ce/seed1", *settings) == 0
    line = json.loads((tmp_path / "results.jsonl").read_text())
    assert (line["arm"], line["seed"], line["records"]) == ("composite/none/ce", 1, 1)
    _, label = load_data({"source": "btr"}).test[0]
    assert sum(line["confusion"][1]) == label.sum() and sum(map(sum, line["confusion"])) == label.numel()
    assert "| composite | none | ce | 1 | 0.0 |" in (tmp_path / "tables.md").read_text("utf-8")
    with Image.open(tmp_path / "tables.png") as chart:
        assert chart.width > 500


@pytest.mark.parametrize("size", SIZES)
def test_every_arm_has_a_valid_recipe_of_its_own(size):
    recipes = [job.arm.recipe(size, 0, {}) for job in planned_jobs(seeds=1)]
    assert len(set(map(fingerprint, recipes))) == len(recipes)
    for table in {json.dumps(recipe.network) for recipe in recipes}:
        arguments = json.loads(table)
        checked_arguments(network_class(arguments.pop("name")), arguments, "network")
    for dataset in {recipe.data["dataset"] for recipe in recipes}:
        assert load_data({"source": "btr", "dataset": dataset, "crop": [8, 8]}).train[0][1].any()


def test_the_full_size_is_the_papers_recipe_with_the_baselines_as_published():
    assert MSC.recipe("full", 0, {}) == load_recipe("btr-paper")
    assert Arm.named("composite/segnext/ce").recipe("full", 0, {}).network == {"name": "segnext"}


def test_each_arm_of_the_sweeps_table_has_its_control_there():
    arms = TABLES["sweeps"].arms
    assert {arm.control for arm in arms} == {None, *(arm for arm in arms if arm.network.startswith("none"))}


def test_the_papers_tables_hold_every_row_that_it_reports():
    assert len(PUBLISHED) == 25
    assert PUBLISHED.keys() <= {str(arm) for name in "4567" for arm in TABLES[name].arms}


@pytest.mark.skipif(not PAPER.exists(), reason="needs the paper's text")
def test_the_published_figures_are_rows_of_the_paper():
    rows = re.findall(r"\t([\d.]+)\t([\d.]+)\t([\d.]+)\t([\d.]+)$", PAPER.read_text("utf-8"), re.MULTILINE)
    assert list(dict.fromkeys(tuple(map(float, row)) for row in rows)) == list(PUBLISHED.values())


def test_another_machine_resumes_from_the_results_file_and_shared_arms_train_once(tmp_path, trained):
    results = ["--results", tmp_path / "kept.jsonl"]
    assert command("tables", "--out", tmp_path / "one", "--table", "7", *results) == 0
    assert len(trained) == 4
    # As an editor on Windows leaves it, with a line twice after a merge.
    lines = results[1].read_text().splitlines()
    results[1].write_bytes("\r\n".join([*lines, "", lines[0]]).encode("utf-8-sig"))
    assert command("tables", "--out", tmp_path / "two", "--table", "6", "--table", "7", *results) == 0
    assert len(trained) == 8
    assert command("tables", "--out", tmp_path / "three", "--no-train", *results) == 0
    assert len(trained) == len(read_results(results[1], lambda job: job.arm.recipe("cpu", 0, {}))) == 8
    assert (tmp_path / "two/tables.md").read_bytes() == (tmp_path / "three/tables.md").read_bytes()


def test_a_job_that_is_taken_or_diverges_does_not_stop_the_others(tmp_path, trained, monkeypatch):
    def diverging(job, *_):
        if job.seed == 1:
            raise FloatingPointError("not finite")
        return result(job)

    monkeypatch.setattr(experiment, "tested", diverging)
    with locked(tmp_path / ".jobs" / f"{MSC}/seed0", "testing"):
        assert command("tables", "--out", tmp_path, "--arm", MSC).endswith(f"no result: {MSC}/seed1")
    assert json.loads((tmp_path / "results.jsonl").read_text())["seed"] == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--size", "full"], "line 1 is of composite/msc/mtl/seed0 under another recipe"),
        (["--set", "training.steps=7"], "under another recipe"),
        (["--set", "loss.name=tl"], "each arm sets its own loss.name"),
        (["--size", "huge"], "--size must be cpu or full"),
        (["--table", "8"], "--table must be one of"),
        (["--arm", "composite/scnn/*"], "no arm matches"),
    ],
)
def test_what_would_mix_or_miss_results_is_refused_before_training(tmp_path, trained, words, message):
    (tmp_path / "results.jsonl").write_text(result(Job(MSC, 0)).model_dump_json())
    assert message in command("tables", "--out", tmp_path, "--arm", MSC, *words)
    assert not trained


def test_a_users_files_are_not_replaced(tmp_path, trained):
    drawing = ["tables", "--arm", MSC, "--no-train", "--out"]
    (notes := tmp_path / "notes.txt").write_text("mine")
    assert "holds no tables" in command(*drawing, tmp_path)
    assert "line 1 is not a result" in command(*drawing, tmp_path / "out", "--results", notes)
    assert command(*drawing, tmp_path / "out") == 0
    (tmp_path / "out/tables.md").write_text("edited")
    assert "--overwrite" in command(*drawing, tmp_path / "out")
    assert notes.read_text() + (tmp_path / "out/tables.md").read_text() == "mineedited"
    assert command(*drawing, tmp_path / "out", "--overwrite") == 0


def test_a_row_gives_the_spread_over_seeds_and_the_gain_over_the_same_seeds_without_sweeps():
    hits = {Job(MSC, 0): 60, Job(MSC, 1): 70, Job(MSC, 2): 80, Job(CONTROL, 2): 75}
    text = markdown({job: result(job, count, false=100 - count) for job, count in hits.items()})
    scores = " | ".join(["70.0 ± 10.0"] * 4)
    assert f"| msc | mtl | 3 | {scores} | +5.0 | 70.0 ± 10.0 | 92.28, 25.68, 40.53, 73.28 |" in text
    assert "| composite | msc | tl | not run | - |" in text


@pytest.mark.parametrize(("arm", "windowed"), [("gaps/segnext/ce", True), ("gaps/none/ce", False)])
def test_a_baseline_that_holds_only_at_its_crops_size_is_scored_in_windows(monkeypatch, arm, windowed):
    class HoldsWhenSmall(nn.Module):
        def forward(self, image):
            return 18 * image - 9 if image.shape[-1] <= 96 else image - 9

    labels = (torch.rand(1, 8, 200) < 0.1).byte()
    records = [(labels.float(), labels)]
    monkeypatch.setattr(scoring, "load_data", lambda table: Data(records, records, records))
    best = SimpleNamespace(network=HoldsWhenSmall, config={"step": 1, "validation": {"f3": 1.0}})
    job = Job(Arm.named(arm), 0)
    got = scoring.tested(job, "cpu", job.arm.recipe("cpu", 0, {}), best)
    assert got.windowed == windowed and got.confusion[1][1] == windowed * labels.sum()


@pytest.mark.parametrize("window", [None, [16, 24]])
def test_each_pixel_is_counted_once_at_each_cut(window):
    logits, labels = 3 * torch.randn(1, 37, 53), (torch.rand(1, 37, 53) < 0.3).byte()
    want = [(2 * labels + (logits.sigmoid() > cut)).flatten().bincount().view(2, 2) for cut in (0.5, 0.1)]
    assert scoring.confusions(nn.Identity(), [(logits, labels)], window) == torch.stack(want).tolist()
