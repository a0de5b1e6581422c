"""A run that is stopped at any point ends as an unbroken one does, and no run is overwritten."""

import multiprocessing
import os
import random
import signal

import filelock
import numpy as np
import pytest
import torch

from btrkernels.models import load_checkpoint, train
from btrkernels.models.networks.checkpoint import BEST, LAST, Checkpoint

from .toys import assert_same_weights, squares, toy_data, toy_network, toy_recipe


class Jittered(list):
    """Augments from every global generator, as other people's data sets do."""

    def __getitem__(self, index):
        image, labels = super().__getitem__(index)
        return image + 0.02 * (random.random() + np.random.rand() + torch.rand(()).item()), labels


def run(folder, recipe=None, network=None):
    network = network or toy_network(stateful=True).to(memory_format=torch.channels_last)
    return train(
        recipe or toy_recipe(), folder, network=network, data=toy_data(train=Jittered(squares(10, 0)))
    )


def assert_same_run(got, want):
    for name in (BEST, LAST):
        ours, theirs = load_checkpoint(got / name), load_checkpoint(want / name)
        assert ours.config["step"] == theirs.config["step"]
        assert_same_weights(ours, theirs)


def interrupt_write(monkeypatch, number):
    """Raise KeyboardInterrupt in place of that checkpoint write, counted from 1."""
    save, calls = Checkpoint.save, iter(range(1, 1000))

    def save_or_stop(self, path):
        if next(calls) == number:
            raise KeyboardInterrupt
        save(self, path)

    monkeypatch.setattr(Checkpoint, "save", save_or_stop)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "recipe",
    [
        toy_recipe(
            {"cross_entropy": 1.0, "fade": 0.8}, {"schedule": "cosine", "warmup": 0.2, "clip_norm": 0.5}
        ),
        toy_recipe({"name": "ce"}, {"name": "sgd", "schedule": "poly"}, mixed_precision="bf16"),
        toy_recipe({"name": "ce"}, {"name": "sgd"}, mixed_precision="fp16"),
    ],
    ids=["adamw", "sgd-bf16", "sgd-fp16"],
)
def test_a_resumed_run_ends_bit_for_bit_as_an_unbroken_one(
    tmp_path, monkeypatch, capsys, save_every_step, recipe
):
    run(tmp_path / "unbroken", recipe)
    interrupt_write(monkeypatch, 8)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "broken", recipe)
    run(tmp_path / "broken", recipe)
    assert "Resuming after step 6" in capsys.readouterr().err
    assert_same_run(tmp_path / "broken", tmp_path / "unbroken")


@pytest.mark.parametrize(("validate_every", "write"), [(4, 1), (4, 2), (4, 3), (12, 1), (12, 2)])
def test_a_stop_between_any_two_writes_loses_nothing(tmp_path, monkeypatch, validate_every, write):
    recipe = toy_recipe(validate_every=validate_every)
    run(tmp_path / "unbroken", recipe)
    interrupt_write(monkeypatch, write)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "broken", recipe)
    run(tmp_path / "broken", recipe)
    assert_same_run(tmp_path / "broken", tmp_path / "unbroken")


def die_while_writing(folder, threads):
    """Be killed with the third checkpoint half written, and the folder's lock held."""
    torch.set_num_threads(threads)
    calls = iter(range(1, 1000))

    def fsync(descriptor):
        if next(calls) == 3:
            os.ftruncate(descriptor, 100)
            signal.raise_signal(signal.SIGKILL)

    os.fsync = fsync
    run(folder)


def test_a_killed_process_resumes(tmp_path, capsys):
    process = multiprocessing.get_context("spawn").Process(
        target=die_while_writing, args=[tmp_path / "killed", torch.get_num_threads()]
    )
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    got, want = run(tmp_path / "killed"), run(tmp_path / "unbroken")
    assert "Resuming after step" in capsys.readouterr().err
    assert_same_weights(got, want)


def test_workers_do_not_change_the_run(tmp_path):
    run(tmp_path / "none")
    run(tmp_path / "one", toy_recipe(workers=1))
    assert_same_run(tmp_path / "one", tmp_path / "none")


def test_a_finished_run_is_left_as_it_is(tmp_path, capsys):
    first, before = run(tmp_path), contents(tmp_path)
    assert_same_weights(run(tmp_path, toy_recipe(workers=1)), first)
    assert "is finished" in capsys.readouterr().err
    assert contents(tmp_path) == before


def test_another_recipe_or_network_is_refused(tmp_path):
    run(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match=r"differs in loss\.name, training\.steps: choose another"):
        run(tmp_path, toy_recipe({"name": "tl"}, steps=13))
    with pytest.raises(ValueError, match="of another network"):
        run(tmp_path, network=toy_network())
    assert contents(tmp_path) == before


def test_a_run_resumes_after_its_network_gains_an_argument(tmp_path):
    recipe = toy_recipe(steps=1).model_copy(update={"network": {"name": "unet", "depth": 1, "width": 2}})
    want = train(recipe, tmp_path, data=toy_data(), quiet=True)
    for name in (BEST, LAST):
        checkpoint = load_checkpoint(tmp_path / name)
        del checkpoint.config["network"]["batch_norm"]
        checkpoint.save(tmp_path / name)
    assert_same_weights(train(recipe, tmp_path, data=toy_data(), quiet=True), want)
    changed = recipe.model_copy(update={"network": recipe.network | {"batch_norm": True}})
    with pytest.raises(FileExistsError, match=r"differs in network\.batch_norm"):
        train(changed, tmp_path, data=toy_data(), quiet=True)


def test_a_model_whose_last_checkpoint_was_deleted_is_not_retrained(tmp_path):
    run(tmp_path)
    (tmp_path / LAST).unlink()
    with pytest.raises(FileExistsError, match="holds a trained model"):
        run(tmp_path)


@pytest.mark.parametrize("name", ["thesis.tex", "logs"])
def test_someone_elses_folder_is_left_untouched(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(FileExistsError, match="not empty and holds no run"):
        run(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_two_jobs_cannot_share_a_folder(tmp_path):
    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(FileExistsError, match="another process"):
        run(tmp_path)
