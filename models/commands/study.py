"""`btrkernels study`."""

from pathlib import Path
from typing import Annotated

import typer


def study(
    data: Annotated[Path, typer.Argument(help="A folder of groups, each with images/ and masks/.")],
    out: Annotated[Path, typer.Option(help="The study's folder. An interrupted study in it is resumed.")],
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
    recording: Annotated[
        str | None,
        typer.Option(
            metavar="REGEX", help="The part of a file name that identifies a recording, never split."
        ),
    ] = None,
    crop_targets: Annotated[
        bool, typer.Option("--crop-targets", help="Use crops around the labelled targets, as the paper does.")
    ] = False,
    pooled: Annotated[
        bool, typer.Option("--pooled", help="Train and test on all groups together only.")
    ] = False,
    classes: Annotated[
        str | None,
        typer.Option(help="Mask values by class, as in 'background=0 target=1,255'. Default: inferred."),
    ] = None,
    recipe: Annotated[
        str, typer.Option(help="seabed (the paper's), seabed-tiles, or a TOML file.")
    ] = "seabed",
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="TABLE.KEY=VALUE", help="Change a value of the recipe. Repeatable."),
    ] = None,
) -> None:
    """Will a segmenter hold on another seabed? Train on each group and on all, and test on each."""
    from ..training.recipe import load_recipe, parse_setting

    options = {
        "data.path": str(data),
        "data.folds": folds,
        "data.recording": recording,
        "data.around_targets": crop_targets,
        "data.classes": classes,
        "training.epochs": epochs,
    }
    overrides = dict(map(parse_setting, settings or [])) | {
        key: value for key, value in options.items() if value
    }
    checked = load_recipe(recipe, overrides)

    from ..sidescan.study import study

    study(checked, out, [loss.lower() for loss in losses or []], pooled=pooled)
