"""`btrkernels evaluate`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from .options import Classes, Images, Levels, Masks, MinConfidence, Nodata, Run


def evaluate(
    run: Run,
    data: Annotated[
        Path | None, typer.Option(help="A folder that holds images/ and masks/. Default: the run's test set.")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Score only this many images.")] = None,
    images: Images = None,
    masks: Masks = None,
    classes: Classes = None,
    levels: Levels = None,
    nodata: Nodata = None,
    min_confidence: MinConfidence = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Score every image, even those that the run was trained on.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
) -> None:
    """Score a trained network: recall, precision, F1, F3 and IoU, and for a folder, the contacts found."""
    import rich

    from ..training import evaluation, ranks

    scores = evaluation.evaluate(
        run,
        data,
        images=images,
        masks=masks,
        limit=limit,
        classes=classes,
        levels=levels,
        nodata=nodata,
        everything=everything,
        min_confidence=min_confidence,
    )
    if not ranks.this_rank().is_main_process:
        return
    if as_json:
        report = {"images": scores.images, "left_out": scores.left_out, "classes": scores.as_dict()}
        if scores.contacts:
            report |= {
                "min_confidence": scores.contacts.min_confidence,
                "contacts": scores.contacts.as_dict(),
            }
        print(json.dumps(report, indent=2))
    else:
        rich.print(scores.table())
        if scores.contacts:
            rich.print(scores.contacts.table())
