"""The seabed paper's experiment: train on each group and on all of them, and test on each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from rich.console import Console

from ..data.dataset import Data, SegmentationDataset
from ..data.source import FolderData
from ..inference.segmenter import Segmenter
from ..networks.checkpoint import LAST, load_checkpoint
from ..training.evaluation import score_masks
from ..training.loop import train
from ..training.objective import check_weights
from ..training.ranks import this_rank
from ..training.recipe import Recipe
from ..training.run import former_defaults
from ..training.scoring import score
from ..training.sources import load_data
from .arms import arm_name, arm_recipe
from .figures import draw_chart, draw_sheet
from .results import Result, detection_table, summary_table, write_detection, write_results, write_split
from .study_folder import StudyFolder


@dataclass(frozen=True)
class Job:
    """One network to train."""

    arm: str
    train: str
    fold: int
    recipe: Recipe
    folder: Path


def study(
    recipe: Recipe,
    out: Path,
    arms: Sequence[str] = (),
    *,
    pooled: bool = False,
    overwrite: bool = False,
    min_confidence: float | None = None,
) -> list[Result]:
    """Run the study into `out`. Called again, it keeps the finished runs and resumes the others.

    Args:
        recipe: its `data.path` is a folder of groups, and `data.folds` is the number of folds.
        arms: the losses to compare, named as in `arms`. By default, the recipe's own.
        pooled: train and test on all the groups together only.
        overwrite: replace tables and pictures in `out` that are not as this study wrote them.
        min_confidence: score only contacts of this confidence, in place of the recipe's.
    """
    if this_rank().num_processes > 1:
        raise ValueError("a study runs in one process: start it without accelerate launch")
    if recipe.data.get("source", "folder") != "folder":
        raise ValueError("a study needs a recipe for folders of images, such as seabed or seabed-tiles")
    folder = StudyFolder(out, overwrite)
    recipe = recipe.continuing(next(filter(None, map(former_defaults, folder.runs())), {}))
    variants = [arm_recipe(recipe, arm) for arm in arms] or [recipe]
    recipes = {arm_name(variant): variant for variant in variants}
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)

    data = load_data(_for_fold(recipe, None, 1).data)
    assert isinstance(data, FolderData)
    if not len(data.test):
        raise ValueError("a study needs data.test_share above 0")
    for variant in variants:
        check_weights(variant.loss, data)
    validations, recording = [fold.validation for fold in data.folds], data.metadata["recording"]
    by = "recording" if recording else "name (if images far apart in name show one scene, give --recording)"
    console.print(f"Classes: {data.test.classes}")
    console.print(
        f"Split {'as published' if data.test.samples[0].part == 'test' else f'by {by}'}: "
        f"{len(data.test)} test samples, and folds of {', '.join(str(len(part)) for part in validations)}"
    )
    trains, tests = _groupings(data.test, pooled)
    jobs = [
        Job(arm, name, fold, _for_fold(recipes[arm], group, fold), folder.run(arm, name, fold))
        for arm in recipes
        for name, group in trains.items()
        for fold in range(1, len(validations) + 1)
    ]
    with folder.opened([job.folder for job in jobs]):
        _train_all(jobs, console)
        results = [result for job in jobs for result in _results(job, tests, data, min_confidence)]
        first_folds = {f"{job.arm}\non {job.train}": job.folder for job in jobs if job.fold == 1}
        folder.write("results.csv", partial(write_results, results=results))
        folder.write("detection.csv", partial(write_detection, results=results))
        folder.write("split.csv", lambda file: write_split(file, data.test.samples, validations, recording))
        folder.write("results.png", partial(draw_chart, results=results))
        folder.write("predictions.png", partial(draw_sheet, tests=tests, runs=first_folds))
    Console().print(summary_table(results))
    Console().print(detection_table(results))
    console.print(f"Wrote results.csv, detection.csv, results.png, predictions.png and split.csv to {out}")
    console.print(f"Each folder like {jobs[-len(validations)].folder} is a model for btrkernels segment")
    return results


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


def _results(
    job: Job, tests: Mapping[str, SegmentationDataset], data: Data, min_confidence: float | None
) -> Iterator[Result]:
    """Pixels are scored at the network's size, as in the paper, and contacts at the image's."""
    checkpoint, device = load_checkpoint(job.folder), this_rank().device
    segmenter = Segmenter(checkpoint, min_confidence=min_confidence, device=device)
    for name, test in tests.items():
        contacts = score_masks(segmenter, test.samples, test.classes).contacts
        scores = replace(score(segmenter.network, test, data), contacts=contacts)
        yield Result(job.train, name, job.arm, job.fold, scores)


def _for_fold(recipe: Recipe, group: str | None, fold: int) -> Recipe:
    return recipe.model_copy(update={"data": recipe.data | {"group": group, "fold": fold}})


def _name_for_all(groups: Sequence[str]) -> str:
    name = "all"
    while name in map(str.casefold, groups):
        name += " groups"
    return name
