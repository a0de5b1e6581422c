"""The seabed paper's experiment: train on each group and on all of them, and test on each."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from accelerate import PartialState
from rich.console import Console

from ..data.dataset import SegmentationDataset
from ..data.folder import Sample
from ..data.source import FOLDS
from ..training.checkpoint import LAST, load_checkpoint
from ..training.data import load_data
from ..training.evaluation import score
from ..training.loop import train
from ..training.recipe import Recipe
from .arms import arm_name, arm_recipe
from .figures import draw_chart, draw_sheet
from .results import Result, summary_table, write_results, write_split

RUNS = "runs"


@dataclass(frozen=True)
class Job:
    """One network to train."""

    arm: str
    train: str
    fold: int
    recipe: Recipe
    folder: Path


def study(recipe: Recipe, out: Path, arms: Sequence[str] = (), *, pooled: bool = False) -> list[Result]:
    """Run the study into `out`. Called again, it keeps the finished runs and resumes the others.

    Args:
        recipe: its `data.path` is a folder of groups, and `data.folds` is the number of folds.
        arms: the losses to compare, named as in `arms.LOSSES`. By default, the recipe's own.
        pooled: train and test on all the groups together only.
    """
    if PartialState().num_processes > 1:
        raise ValueError("a study runs in one process: start it without accelerate launch")
    if recipe.data.get("source", "folder") != "folder":
        raise ValueError("a study needs a recipe for folders of images, such as seabed or seabed-tiles")
    recipes = {arm: arm_recipe(recipe, arm) for arm in arms} or {arm_name(recipe): recipe}
    _check_folder(out, list(recipes))
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)

    data = load_data(recipe.data | {"fold": 1, "group": None})
    test = cast(SegmentationDataset, data.test)
    if not len(test):
        raise ValueError("a study needs test images: data.test_share must be above 0")
    console.print(f"Classes: {test.classes}")
    groups = list(dict.fromkeys(sample.group for sample in test.samples))
    together = {_name_for_all(groups): None}
    apart: dict[str, str | None] = {group: group for group in groups}
    tests = {name: test.of_group(group) for name, group in (together if pooled else apart).items()}
    trains = together if pooled else apart if len(groups) == 1 else apart | together
    folds = range(1, recipe.data.get("folds", FOLDS) + 1)
    jobs = [
        Job(arm, name, fold, _for_fold(recipes[arm], group, fold), out / RUNS / arm / name / f"fold{fold}")
        for arm in recipes
        for name, group in trains.items()
        for fold in folds
    ]

    # Runs that exist go first: if the recipe or the data has changed, they say so before any work is done.
    for number, job in enumerate(sorted(jobs, key=lambda job: not (job.folder / LAST).exists()), 1):
        console.print(f"[{number}/{len(jobs)}] {job.arm} on {job.train}, fold {job.fold}")
        train(job.recipe, job.folder, quiet=not console.is_terminal)

    results = []
    for job in jobs:
        network = load_checkpoint(job.folder).network().to(PartialState().device)
        for name, samples in tests.items():
            results.append(Result(job.train, name, job.arm, job.fold, score(network, samples, data.classes)))
    write_results(out / "results.csv", results)
    write_split(
        out / "split.csv",
        test.samples,
        [_validation(recipe, fold) for fold in folds],
        recipe.data.get("recording"),
    )
    draw_chart(out / "results.png", results)
    first_folds = {f"{job.arm}\non {job.train}": job.folder for job in jobs if job.fold == 1}
    draw_sheet(out / "predictions.png", tests, first_folds)
    Console().print(summary_table(results))
    console.print(f"Wrote results.csv, results.png, predictions.png and split.csv to {out}")
    console.print(f"Each folder like {jobs[-len(folds)].folder} is a model for btrkernels segment")
    return results


def _for_fold(recipe: Recipe, group: str | None, fold: int) -> Recipe:
    return recipe.model_copy(update={"data": recipe.data | {"group": group, "fold": fold}})


def _validation(recipe: Recipe, fold: int) -> Sequence[Sample]:
    return cast(SegmentationDataset, load_data(_for_fold(recipe, None, fold).data).validation).samples


def _name_for_all(groups: Sequence[str]) -> str:
    name = "all"
    while name in map(str.casefold, groups):
        name += " groups"
    return name


def _check_folder(out: Path, arms: Sequence[str]) -> None:
    """Results are only ever replaced by those of the same study, or of one with more arms."""
    if out.exists() and not (out / RUNS).is_dir() and any(not p.name.startswith(".") for p in out.iterdir()):
        raise FileExistsError(f"{out} is not empty and holds no study: choose another folder")
    for checkpoint in (out / RUNS).glob(f"*/*/*/{LAST}"):
        if (arm := checkpoint.parents[2].name) not in arms:
            raise FileExistsError(f"{out} holds a study of {arm}: add --loss {arm}, or choose another folder")
