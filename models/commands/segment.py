"""`btrkernels segment`."""

import sys
from pathlib import Path
from typing import Annotated

import typer


def segment(
    run: Annotated[Path, typer.Argument(help="A run's folder, or a checkpoint.")],
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="Pictures, or folders of them.")],
    out: Annotated[Path, typer.Option(help="The folder for STEM.mask.png and STEM.overlay.png.")],
) -> None:
    """Segment images of any size with a trained network."""
    from ..data.folder import pictures_in
    from ..data.stems import distinct_stems
    from ..sidescan.segmenter import Segmenter

    segmenter = Segmenter(run)
    files = [file for path in images for file in (pictures_in(path) if path.is_dir() else [path])]
    outputs = [(out / f"{stem}.mask.png", out / f"{stem}.overlay.png") for stem in distinct_stems(files)]
    if clashes := {file.resolve() for file in files} & {file.resolve() for pair in outputs for file in pair}:
        raise FileExistsError(f"{min(clashes)} is an input and would be overwritten: choose another --out")
    out.mkdir(parents=True, exist_ok=True)
    print(f"Classes: {segmenter.classes}")
    failed = False
    for file, (mask, overlay) in zip(files, outputs, strict=True):
        try:
            segmenter.segment_file(file, mask, overlay)
            print(f"{file} -> {mask}")
        except ValueError as error:
            print(f"error: {error}", file=sys.stderr)
            failed = True
    raise typer.Exit(int(failed))
