"""`btrkernels segment`."""

from pathlib import Path
from typing import Annotated

import typer


def segment(
    run: Annotated[Path, typer.Argument(help="A run's folder, or a checkpoint.")],
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="Pictures, or folders of them.")],
    out: Annotated[Path, typer.Option(help="The folder for STEM.mask.png and STEM.overlay.png.")],
) -> None:
    """Segment images of any size with a trained network."""
    from ..sidescan.files import segment_files
    from ..sidescan.segmenter import Segmenter

    segmenter = Segmenter(run)
    print(f"Classes: {segmenter.classes}")
    if not segment_files(segmenter, images, out):
        raise typer.Exit(1)
