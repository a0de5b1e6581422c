"""`btrkernels train`."""

from pathlib import Path
from typing import Annotated

import typer

from .evaluate import evaluate


def train(
    recipe: Annotated[str, typer.Argument(help="A shipped recipe's name, or a TOML file.")],
    out: Annotated[Path, typer.Option(help="The run's folder. An interrupted run in it is resumed.")],
    data: Annotated[Path | None, typer.Option(help="A folder that holds images/ and masks/.")] = None,
    recording: Annotated[
        str | None,
        typer.Option(
            metavar="REGEX",
            help="The part of a file's name that identifies its recording, which is then never divided "
            "between training, validation and test. Default: each image is its own recording.",
        ),
    ] = None,
    classes: Annotated[
        str | None,
        typer.Option(help="Mask values by class, as in 'background=0 target=1,255'. Default: inferred."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="TABLE.KEY=VALUE", help="Change a value of the recipe. Repeatable."),
    ] = None,
    test: Annotated[bool, typer.Option("--evaluate", help="Afterwards, score the test set.")] = False,
) -> None:
    """Train a network from a recipe."""
    from ..training.recipe import load_recipe, parse_setting

    overrides = dict(map(parse_setting, settings or []))
    shorthands = {"data.path": data, "data.recording": recording, "data.classes": classes}
    overrides |= {key: str(value) for key, value in shorthands.items() if value is not None}
    checked = load_recipe(recipe, overrides)

    from ..training import loop

    loop.train(checked, out)
    if test:
        evaluate(out)
