import re
from pathlib import Path

import numpy as np
import pytest
import torch

from btrkernels.models import load_recipe
from btrkernels.models.training.loop import build_network
from btrkernels.models.training.recipe import SHIPPED, parse_setting
from btrkernels.models.training.sources import load_data

from .toys import squares, write_folder


def saved(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize("name", sorted(path.stem for path in SHIPPED.glob("*.toml")))
def test_every_shipped_recipe_builds_its_data_and_network(name, tmp_path):
    recipe = load_recipe(name)
    if recipe.data.get("source", "folder") == "folder":
        recipe = load_recipe(name, {"data.path": str(write_folder(tmp_path, squares(10, 0)))})
    if recipe.data.get("source") == "records":
        np.save(tmp_path / "a.npy", np.random.default_rng(0).random((40, 40)))
        (tmp_path / "a.truth.csv").write_text("track,time_s,bearing_deg\n")
        axes = {"data.bearings": [0, 90], "data.seconds_per_row": 1}
        recipe = load_recipe(name, {"data.path": str(tmp_path), **axes})
    if recipe.network.get("pretrained"):  # tests download nothing
        recipe = recipe.model_copy(update={"network": recipe.network | {"pretrained": False}})
    with torch.device("meta"):
        _, arguments = build_network(recipe.network, load_data(recipe.data))
    assert arguments.items() >= recipe.network.items()


def test_the_papers_recipe_has_its_stated_settings():
    recipe = load_recipe("btr-paper")
    optimizer, loss, data = recipe.optimizer, recipe.loss, load_data(recipe.data)
    assert (optimizer.name, optimizer.learning_rate, optimizer.schedule) == ("sgd", 0.01, "poly")
    assert (loss.alpha, loss.beta, loss.gamma, loss.cross_entropy) == (0.1, 0.9, 1.3, 0)
    assert (len(data.train), len(data.validation), len(data.test)) == (40_500, 2_700, 2_700)


@pytest.mark.parametrize(
    ("setting", "value"),
    [("a.b=3", 3), ("a.b = 1e-3", 1e-3), ("a.b=[8, 9]", [8, 9]), ("a.b=msc", "msc"), ("a.b=True", True),
     ("a.b=None", None), ("a.b=background=0", "background=0"), (r"a.b=\d{14}", r"\d{14}")],
)  # fmt: skip
def test_settings_need_no_quotes(setting, value):
    assert parse_setting(setting) == ("a.b", value)


def test_a_recipe_extends_another_and_its_paths_are_relative_to_it(tmp_path):
    saved(tmp_path / "base.toml", 'extends = "deeplab"\n[data]\npath = "survey"\n[training]\nepochs = 3')
    recipe = load_recipe(saved(tmp_path / "a" / "b.toml", 'extends = "../base.toml"\nloss.name = "tl"'))
    assert (recipe.loss.name, recipe.network["backbone"]) == ("tl", "resnet18")
    assert (recipe.training.epochs, recipe.training.steps) == (3, None)
    assert Path(recipe.data["path"]).resolve() == tmp_path / "survey"


def test_another_network_or_source_drops_the_arguments_of_the_first():
    recipe = load_recipe("btr-paper-small", {"network.name": "unet", "data.path": "survey"})
    assert recipe.network == {"name": "unet"}
    assert recipe.data == {
        "source": "folder",
        "path": "survey",
        "crop": load_recipe("btr-paper-small").data["crop"],
    }


def test_a_recipe_as_notepad_saves_it(tmp_path):
    text = (SHIPPED / "deeplab.toml").read_text()
    (tmp_path / "r.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load_recipe(tmp_path / "r.toml") == load_recipe("deeplab")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("training.step = 5", "training.step is not a setting"),
        ("training.steps = 0", "training.steps = 0"),
        ("training.steps = '5'", "training.steps = '5'"),
        ("training.steps = 5\ntraining.epochs = 5", "either steps or epochs"),
        ("loss.name = 'dice'", "loss.name = 'dice': should be 'ce'"),
        ("loss.alpha = 0.95", "alpha <= beta"),
        ("optimizer.learning_rate = nan", "optimizer.learning_rate = nan"),
        ("format = 2", "format = 2"),
        ("loss = 'mtl'", "loss"),
        ("[loss", "not TOML"),
        ("network.name = 'segformer'", "network.name must be one of"),
        ("network.name = ['unet']", "network.name must be one of"),
        ("network.depth = 3", "network.depth is not a setting"),
        ("data.source = 'sonar'", "data.source must be one of"),
        ("data.crop = 128", "data.crop = 128"),
        ("data.dataset = 'easy'", "unknown data set 'easy'"),
    ],
)
def test_a_mistake_is_named_in_one_line(tmp_path, text, message):
    with pytest.raises(ValueError, match=re.escape(message)) as error:
        recipe = load_recipe(saved(tmp_path / "r.toml", f'extends = "btr-paper-small"\n{text}'))
        build_network(recipe.network, load_data(recipe.data))
    assert "\n" not in str(error.value)


def test_a_cycle_and_a_missing_recipe(tmp_path):
    with pytest.raises(ValueError, match="extends itself"):
        load_recipe(saved(tmp_path / "r.toml", 'extends = "r.toml"'))
    with pytest.raises(FileNotFoundError, match=r"neither a file nor a shipped recipe .*deeplab"):
        load_recipe("deplab")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_recipe_as_windows_saves_it(tmp_path, encoding):
    text = 'extends = "seabed"\r\n# données du fond\r\n[data]\r\nclasses = "fond=0 épave=1"\r\n'
    (tmp_path / "mine.toml").write_bytes(text.encode(encoding))
    assert load_recipe(tmp_path / "mine.toml").data["classes"] == "fond=0 épave=1"
    (tmp_path / "mine.toml").write_bytes((text + r'path = "C:\Users\me"').encode(encoding))
    with pytest.raises(ValueError, match="Windows path in single quotes"):
        load_recipe(tmp_path / "mine.toml")
