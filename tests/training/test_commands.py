import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from bench.training import main as time_steps
from btrkernels.models import cli, evaluate, load_checkpoint
from btrkernels.models.extras import extras_by_package

from .toys import squares, write_folder

REPOSITORY = Path(__file__).parents[2]
RIVER = Path(__file__).parents[3] / "shared" / "data" / "river-sidescan" / "H"
TINY_UNET = """
network = { name = "unet", depth = 1, width = 8, batch_norm = true }
optimizer.learning_rate = 0.03
training = { steps = 60, batch_size = 4, validate_every = 30 }
"""
TWO_STEPS = ["--set", "training.steps=2", "--set", "training.batch_size=1", "--set", "data.crop=[32,32]"]


def command(*words):
    """Runs `btrkernels WORDS`, and gives its exit status or its line of error."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr(sys, "argv", ["btrkernels", *map(str, words)])
        cli.main()
    return stop.value.code


def scores(capsys, *words):
    capsys.readouterr()
    assert command("evaluate", *words, "--json") == 0
    return json.loads(capsys.readouterr().out)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Holds the folder `survey`, of 10 recordings, and a finished `run` on it."""
    root = tmp_path_factory.mktemp("commands")
    write_folder(root / "survey", squares(20, 0, side=16))
    (root / "unet.toml").write_text(TINY_UNET)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        assert (
            command("train", "unet.toml", "--data", "survey", "--recording", r"pass\d+", "--out", "run") == 0
        )
    return root


def test_evaluate_scores_only_unseen_recordings_from_any_directory(root, capsys):
    report = scores(capsys, root / "run")
    assert (report["images"], report["left_out"]) == (4, 16)
    assert report["classes"]["target"]["iou"] > 0.8
    assert scores(capsys, root / "run", "--data", root / "survey") == report
    assert scores(capsys, root / "run", "--all")["images"] == 20
    assert scores(capsys, root / "run" / "last.safetensors", "--limit", 3)["images"] == 3


def test_evaluate_on_another_folder_prints_the_five_metrics(root, tmp_path, capsys):
    other = write_folder(tmp_path, squares(3, 1, side=21), prefix="day")
    assert command("evaluate", root / "run", "--data", other) == 0
    table = capsys.readouterr().out
    assert all(word in table for word in ["3 images", "target", "recall", "precision", "F1", "F3", "IoU"])


def test_a_run_follows_its_data_to_another_folder_but_not_to_other_images(root, tmp_path):
    moved = shutil.copytree(root / "survey", tmp_path / "moved")
    again = ["train", root / "unet.toml", "--data", moved, "--recording", r"pass\d+", "--out", root / "run"]
    assert command(*again) == 0
    shutil.copytree(write_folder(tmp_path / "new", squares(20, 5, side=16)), moved, dirs_exist_ok=True)
    assert "holds a run that differs in data.images" in command(*again)


def test_a_run_on_one_group_is_scored_on_that_groups_test_images(root, tmp_path, capsys):
    for seed, group in enumerate(("2019", "2020")):
        write_folder(tmp_path / "data" / group, squares(10, seed))
    words = ["--data", tmp_path / "data", "--set", "data.group=2019", "--set", "training.steps=1"]
    assert command("train", root / "unet.toml", *words, "--out", tmp_path / "run") == 0
    assert scores(capsys, tmp_path / "run")["images"] == 2
    assert scores(capsys, tmp_path / "run", "--data", tmp_path / "data" / "2020")["images"] == 10


def test_images_and_masks_in_folders_of_any_names_with_unlabelled_pixels(root, tmp_path, capsys):
    samples = squares(10, 0)
    write_folder(tmp_path, samples)
    for path, (_, labels) in zip(sorted(tmp_path.glob("masks/*")), samples, strict=True):
        Image.fromarray(np.where(np.arange(12) == 11, np.uint8(255), labels)).save(path)
    words = ["--images", (tmp_path / "images").rename(tmp_path / "sonar")]
    words += ["--masks", (tmp_path / "masks").rename(tmp_path / "truth")]
    assert command("train", root / "unet.toml", *words, "--out", tmp_path / "run") == 0
    assert "Classes: background=0 target=1 ignore=255" in capsys.readouterr().err
    assert scores(capsys, tmp_path / "run") == scores(capsys, tmp_path / "run", *words)
    assert evaluate(tmp_path / "run").confusion.sum() == 2 * 12 * 11


def test_help_does_not_import_torch():
    script = "import sys; sys.modules['torch'] = None; from _btrkernels_command import main; main()"
    for words in (["--help"], ["track", "--help"]):
        done = subprocess.run(
            [sys.executable, "-c", script, *words], cwd=REPOSITORY, capture_output=True, text=True
        )
        assert done.returncode == 0 and "Usage: btrkernels" in done.stdout, done.stderr


def test_the_papers_recipe_trains_and_evaluates_in_one_command(tmp_path, capsys):
    few = ["data.validation_records=1", "data.test_records=1", "network.backbone=resnet10t"]
    settings = [word for setting in few for word in ("--set", setting)]
    assert command("train", "btr-paper-small", *TWO_STEPS, *settings, "--out", tmp_path, "--evaluate") == 0
    assert "F3" in capsys.readouterr().out


def test_a_trackers_run_reads_a_folder_of_records_as_normal_scores(tmp_path):
    assert (
        command("train", "tracker", *TWO_STEPS, "--set", "training.workers=0", "--out", tmp_path / "run") == 0
    )
    seen = []
    network = load_checkpoint(tmp_path / "run").network()
    network.register_forward_pre_hook(lambda module, inputs: seen.append(inputs[0]))
    evaluate(tmp_path / "run", write_folder(tmp_path / "records", squares(2, 0, side=32)), network=network)
    assert (seen[0].mean().item(), seen[0].std().item()) == pytest.approx((0, 1), abs=0.02)


@pytest.mark.skipif(not RIVER.is_dir(), reason="the river side-scan tiles are not part of the repository")
def test_deeplab_trains_on_real_tiles_and_is_tested_on_other_recordings(tmp_path, capsys):
    assert (
        command("train", "deeplab", *TWO_STEPS, "--data", RIVER, "--recording", r"\d{14}", "--out", tmp_path)
        == 0
    )
    seen = load_checkpoint(tmp_path).config["data"]["recordings"]
    unseen = [path for path in (RIVER / "images").iterdir() if not any(name in path.name for name in seen)]
    assert scores(capsys, tmp_path)["images"] == len(unseen) > 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train deplab --out new", "neither a file nor a shipped recipe"),
        ("train deeplab --out new", "give --data DIR"),
        ("train deeplab --data nowhere --out new", "nowhere"),
        ("train unet.toml --data survey --out new --set steps", "TABLE.KEY=VALUE"),
        ("train unet.toml --data survey --out new --set training.stepz=1", "training.stepz is not a setting"),
        (
            "train unet.toml --data survey --out new --set training.start_from=nowhere",
            "no checkpoint at nowhere",
        ),
        ("train unet.toml --data survey --out survey", "not empty and holds no run"),
        ("train unet.toml --data survey --out unet.toml", "unet.toml"),
        ("train unet.toml --data survey --out run", "holds a run that differs"),
        ("train unet.toml --data survey --out new --set optimizer.learning_rate=1e30", "training stopped"),
        ("evaluate survey", "no checkpoint at survey"),
        ("evaluate unet.toml", "not a btrkernels checkpoint"),
    ],
)
def test_a_mistake_gets_one_line(root, monkeypatch, words, message):
    monkeypatch.chdir(root)
    line = command(*words.split())
    assert line.startswith("error: ") and message in line and "\n" not in line


WITHOUT_THE_EXTRA = """
import json, sys
import torch
before = set(sys.modules)
sys.modules.update(dict.fromkeys({extra}))  # importing any of them now fails
from btrkernels import models
from btrkernels.models import cli

def status(*words):
    sys.argv = ["btrkernels", *words]
    try:
        cli.main()
    except SystemExit as stop:
        return stop.code

report = dict(help=status("--help"))
new = [name for name, module in sys.modules.items() if module and name not in before]
report["loaded"] = [name.partition(".")[0] for name in new]
report["commands"] = [status("train", "deeplab", "--out", "new"), status("evaluate", "run")]
report["network"] = type(models.load_checkpoint("run").network()).__name__
try:
    models.DeepLabV3Plus
except ModuleNotFoundError as error:
    report["python"] = str(error)
print(json.dumps(report), file=sys.stderr)
"""


def test_the_base_install_has_a_light_help_loads_checkpoints_and_names_the_missing_extra(root):
    script = WITHOUT_THE_EXTRA.format(
        extra=[name for name, of in extras_by_package().items() if of == "train"]
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=root, capture_output=True, text=True, check=True
    )
    report = json.loads(done.stderr.splitlines()[-1])
    assert report["help"] == 0
    assert not {"matplotlib", "PIL", "scipy", "triton", "safetensors"} & set(report["loaded"])
    assert report["network"] == "UNet"
    for line in [*report["commands"], report["python"]]:
        assert line.endswith("pip install 'btrkernels[train]'") and "\n" not in line


def test_the_step_benchmark_times_both_back_ends(root, capsys):
    time_steps(str(root / "unet.toml"), [f"data.path={root / 'survey'}"], steps=1)
    names = [line.partition(":")[0].strip() for line in capsys.readouterr().out.splitlines()[1:]]
    assert names == ["waiting for a batch", "step, auto", "step, reference"]
