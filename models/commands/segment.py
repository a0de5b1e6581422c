"""`btrkernels segment`."""

from pathlib import Path
from typing import Annotated

import typer

from .options import Levels, Nodata, Overwrite, Run


def segment(
    run: Run,
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="Pictures, or folders of them.")],
    out: Annotated[Path, typer.Option(help="The folder for STEM.mask.png and STEM.overlay.png.")],
    levels: Levels = None,
    nodata: Nodata = None,
    overwrite: Overwrite = False,
) -> None:
    """Segment images of any size with a trained network."""
    from ..inference.segmenter import Segmenter
    from ..sidescan.files import segment_files

    segmenter = Segmenter(run, levels=levels, nodata=nodata)
    if segmenter.classes is None:
        raise ValueError(f"{run} was not trained on a folder of images; for bearing-time records, use track")
    print(f"Classes: {segmenter.classes}")
    if not segment_files(segmenter, segmenter.classes, images, out, overwrite):
        raise typer.Exit(1)
