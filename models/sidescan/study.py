"""The seabed paper's experiment: train on each group and on all of them, and test on each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from rich.console import Console

from ..data.dataset import SegmentationDataset
from ..data.folder import Sample
from ..data.source import FOLDS
from ..training.checkpoint import LAST, load_checkpoint
from ..training.data import load_data
from ..training.evaluation import score
from ..training.loop import train
from ..training.ranks import this_rank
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
        arms: the losses to compare, named as in `arms`. By default, the recipe's own.
        pooled: train and test on all the groups together only.
    """
    if this_rank().num_processes > 1:
        raise ValueError("a study runs in one process: start it without accelerate launch")
    if recipe.data.get("source", "folder") != "folder":
        raise ValueError("a study needs a recipe for folders of images, such as seabed or seabed-tiles")
    variants = [arm_recipe(recipe, arm) for arm in arms] or [recipe]
    recipes = {arm_name(variant): variant for variant in variants}
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)

    folds = range(1, recipe.data.get("folds", FOLDS) + 1)
    test, validations = _parts(recipe, folds)
    recording = recipe.data.get("recording")
    console.print(f"Classes: {test.classes}")
    console.print(
        f"Split by {'recording' if recording else 'image (if several show one scene, give --recording)'}: "
        f"{len(test)} test samples, and folds of {', '.join(str(len(part)) for part in validations)}"
    )
    trains, tests = _groupings(test, pooled)
    jobs = [
        Job(arm, name, fold, _for_fold(recipes[arm], group, fold), out / RUNS / arm / name / f"fold{fold}")
        for arm in recipes
        for name, group in trains.items()
        for fold in folds
    ]
    _check_folder(out, jobs)
    _train_all(jobs, console)

    results = [result for job in jobs for result in _results(job, tests)]
    write_results(out / "results.csv", results)
    write_split(out / "split.csv", test.samples, validations, recording)
    draw_chart(out / "results.png", results)
    first_folds = {f"{job.arm}\non {job.train}": job.folder for job in jobs if job.fold == 1}
    draw_sheet(out / "predictions.png", tests, first_folds)
    Console().print(summary_table(results))
    console.print(f"Wrote results.csv, results.png, predictions.png and split.csv to {out}")
    console.print(f"Each folder like {jobs[-len(folds)].folder} is a model for btrkernels segment")
    return results


def _parts(recipe: Recipe, folds: range) -> tuple[SegmentationDataset, list[Sequence[Sample]]]:
    """The test set, and each fold's validation samples."""
    if len(folds) < 2 or recipe.data.get("test_share") == 0:
        raise ValueError("a study needs data.folds of at least 2, and data.test_share above 0")
    validations = []
    for fold in folds:
        data = load_data(_for_fold(recipe, None, fold).data)
        validations.append(cast(SegmentationDataset, data.validation).samples)
    return cast(SegmentationDataset, data.test), validations


def _groupings(
    test: SegmentationDataset, pooled: bool
) -> tuple[dict[str, str | None], dict[str, SegmentationDataset]]:
    """By name: the group that each network trains on, None for all of them, and the sets it is tested on."""
    groups = list(dict.fromkeys(sample.group for sample in test.samples))
    together: dict[str, str | None] = {_name_for_all(groups): None}
    tested = together if pooled else {group: group for group in groups}
    trained = tested | together if len(groups) > 1 else tested
    return dict(trained), {name: test.of_group(group) for name, group in tested.items()}


def _train_all(jobs: Sequence[Job], console: Console) -> None:
    # Runs that exist go first: if the recipe or the data has changed, they say so before any work is done.
    for number, job in enumerate(sorted(jobs, key=lambda job: not (job.folder / LAST).exists()), 1):
        console.print(f"[{number}/{len(jobs)}] {job.arm} on {job.train}, fold {job.fold}")
        best = train(job.recipe, job.folder, quiet=not console.is_terminal).config
        if not console.is_terminal:
            console.print(f"  kept step {best['step']}: validation IoU {best['validation']['iou']:.3f}")


def _results(job: Job, tests: Mapping[str, SegmentationDataset]) -> Iterator[Result]:
    network = load_checkpoint(job.folder).network().to(this_rank().device)
    for name, test in tests.items():
        yield Result(job.train, name, job.arm, job.fold, score(network, test, test.classes.names))


def _for_fold(recipe: Recipe, group: str | None, fold: int) -> Recipe:
    return recipe.model_copy(update={"data": recipe.data | {"group": group, "fold": fold}})


def _name_for_all(groups: Sequence[str]) -> str:
    name = "all"
    while name in map(str.casefold, groups):
        name += " groups"
    return name


def _check_folder(out: Path, jobs: Sequence[Job]) -> None:
    """Results are only ever replaced by those of the same study, or of a larger one."""
    if out.exists() and not (out / RUNS).is_dir() and any(not p.name.startswith(".") for p in out.iterdir()):
        raise FileExistsError(f"{out} is not empty and holds no study: choose another folder")
    for checkpoint in (out / RUNS).glob(f"*/*/*/{LAST}"):
        arm, group, _ = checkpoint.relative_to(out / RUNS).parts[:3]
        if all(job.arm != arm for job in jobs):
            raise FileExistsError(f"{out} holds a study of {arm}: add --loss {arm}, or choose another folder")
        if all(job.train != group for job in jobs):
            raise FileExistsError(
                f"{out} holds runs on {group}: keep its groups, without --pooled, or choose another folder"
            )
