"""`btrkernels segment`."""

from pathlib import Path
from typing import Annotated

import typer

from .options import Levels, MinConfidence, Nodata, Overwrite, Run


def segment(
    run: Run,
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="Pictures, or folders of them.")],
    out: Annotated[Path, typer.Option(help="The folder for each image's mask, overlay and contacts.")],
    levels: Levels = None,
    nodata: Nodata = None,
    min_confidence: MinConfidence = None,
    crs: Annotated[
        str | None,
        typer.Option(metavar="EPSG:N", help="The coordinate system of a world file, which names none."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Segment images of any size with a trained network, and list their contacts."""
    from ..inference.segmenter import Segmenter
    from ..sidescan.files import segment_files
    from ..sidescan.georeference import parse_crs

    system = None if crs is None else parse_crs(crs)
    segmenter = Segmenter(run, levels=levels, nodata=nodata, min_confidence=min_confidence)
    if segmenter.classes is None:
        raise ValueError(f"{run} was not trained on a folder of images; for bearing-time records, use track")
    print(f"Classes: {segmenter.classes}")
    if not segment_files(segmenter, segmenter.classes, images, out, overwrite, system):
        raise typer.Exit(1)
