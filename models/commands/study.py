"""`btrkernels study`."""

from pathlib import Path
from typing import Annotated

import typer

from .options import (
    Classes,
    Images,
    Levels,
    Masks,
    MinConfidence,
    Nodata,
    Overwrite,
    Recording,
    Settings,
    overrides,
)


def study(
    out: Annotated[Path, typer.Option(help="The study's folder. An interrupted study in it is resumed.")],
    data: Annotated[
        Path | None, typer.Argument(help="A folder of groups, each with images/ and masks/.")
    ] = None,
    images: Images = None,
    masks: Masks = None,
    epochs: Annotated[
        int | None, typer.Option(min=1, help="Default: the recipe's, 1000 in the paper's.")
    ] = None,
    folds: Annotated[int | None, typer.Option(min=2, help="Default: 4.")] = None,
    losses: Annotated[
        list[str] | None,
        typer.Option(
            "--loss",
            help="ce, weighted-ce, tl, ftl, mtl or mftl; add +sc, +esc or +msc for sweeps. "
            "Repeat it to compare. Default: the recipe's.",
        ),
    ] = None,
    recording: Recording = None,
    crop_targets: Annotated[
        bool, typer.Option("--crop-targets", help="Use crops around the labelled targets, as the paper does.")
    ] = False,
    pooled: Annotated[
        bool, typer.Option("--pooled", help="Train and test on all groups together only.")
    ] = False,
    classes: Classes = None,
    levels: Levels = None,
    nodata: Nodata = None,
    min_confidence: MinConfidence = None,
    recipe: Annotated[
        str, typer.Option(help="seabed (the paper's), seabed-tiles, or a TOML file.")
    ] = "seabed",
    settings: Settings = None,
    overwrite: Overwrite = False,
) -> None:
    """Will a segmenter hold on another seabed? Train on each group and on all, and test on each."""
    from ..training.recipe import load_recipe

    places = {"path": data, "images": images, "masks": masks}
    reading = {"classes": classes, "levels": levels, "nodata": nodata, "around_targets": crop_targets or None}
    changes = overrides(settings, places | reading | {"folds": folds, "recording": recording})
    checked = load_recipe(recipe, changes | ({"training.epochs": epochs} if epochs else {}))

    from ..sidescan.study import study

    arms = [loss.lower() for loss in losses or []]
    study(checked, out, arms, pooled=pooled, overwrite=overwrite, min_confidence=min_confidence)
