"""Arguments and options that several commands share."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

Run = Annotated[Path, typer.Argument(help="A run's folder, or a checkpoint.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace files that are in the way.")]
Images = Annotated[
    Path | None, typer.Option(metavar="DIR", help="With --masks, in place of a data folder: the images.")
]
Masks = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The masks of --images, with matching names.")
]
Classes = Annotated[
    str | None,
    typer.Option(
        help="Mask values by class, as in 'background=0 sunken ship=1,2 ignore=255'. "
        "Default: the model's, or else inferred."
    ),
]
Levels = Annotated[
    str | None,
    typer.Option(
        metavar="BLACK:WHITE",
        help="The images' scale, as in 0:4095 or -60:0dB. Default: the model's, or else the data set's.",
    ),
]
Nodata = Annotated[
    float | None,
    typer.Option(metavar="VALUE", help="The pixel that marks no data, where a file declares none."),
]
MinConfidence = Annotated[
    float | None,
    typer.Option(min=0, max=1, help="Leave out contacts of less confidence. Default: the recipe's, if any."),
]
Recording = Annotated[
    str | None,
    typer.Option(
        metavar="REGEX",
        help="The part of a file's name that identifies its recording, which is then never divided between "
        "training, validation and test. Default: runs of neighbouring names stay together.",
    ),
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="TABLE.KEY=VALUE", help="Change a value of the recipe. Repeatable."),
]


def overrides(settings: Iterable[str] | None, data: Mapping[str, Any]) -> dict[str, Any]:
    """`--set`, and then those options that stand for a key of `[data]` and were given."""
    from ..training.recipe import parse_setting

    given = {key: str(value) if isinstance(value, Path) else value for key, value in data.items()}
    return dict(map(parse_setting, settings or [])) | {
        f"data.{key}": value for key, value in given.items() if value is not None
    }
