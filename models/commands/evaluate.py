"""`btrkernels evaluate`."""

import json
from pathlib import Path
from typing import Annotated

import typer


def evaluate(
    run: Annotated[Path, typer.Argument(help="A run's folder, or a checkpoint.")],
    data: Annotated[
        Path | None, typer.Option(help="A folder that holds images/ and masks/. Default: the run's test set.")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Score only this many images.")] = None,
    classes: Annotated[
        str | None, typer.Option(help="Mask values by class, if they differ from the training folder's.")
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Also score the images that the run was trained or validated on.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
) -> None:
    """Score a trained network: recall, precision, F1, F3 and IoU."""
    import rich

    from ..training import evaluation, ranks

    scores = evaluation.evaluate(run, data, limit=limit, classes=classes, everything=everything)
    if not ranks.this_rank().is_main_process:
        return
    if as_json:
        report = {"images": scores.images, "left_out": scores.left_out, "classes": scores.as_dict()}
        print(json.dumps(report, indent=2))
    else:
        rich.print(scores.table())
