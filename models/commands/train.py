"""`btrkernels train`."""

from pathlib import Path
from typing import Annotated

import typer

from .evaluate import evaluate
from .options import Classes, Images, Levels, Masks, Nodata, Recording, Settings, overrides


def train(
    recipe: Annotated[str, typer.Argument(help="A shipped recipe's name, or a TOML file.")],
    out: Annotated[Path, typer.Option(help="The run's folder. An interrupted run in it is resumed.")],
    data: Annotated[Path | None, typer.Option(help="A folder that holds images/ and masks/.")] = None,
    images: Images = None,
    masks: Masks = None,
    recording: Recording = None,
    classes: Classes = None,
    levels: Levels = None,
    nodata: Nodata = None,
    settings: Settings = None,
    test: Annotated[bool, typer.Option("--evaluate", help="Afterwards, score the test set.")] = False,
) -> None:
    """Train a network from a recipe."""
    from ..training.recipe import load_recipe

    places = {"path": data, "images": images, "masks": masks}
    reading = {"recording": recording, "classes": classes, "levels": levels, "nodata": nodata}
    checked = load_recipe(recipe, overrides(settings, places | reading))

    from ..training import loop

    loop.train(checked, out)
    if test:
        evaluate(out)
