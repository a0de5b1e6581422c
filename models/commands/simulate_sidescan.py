"""`btrkernels simulate sidescan`."""

from pathlib import Path
from typing import Annotated

import typer


def sidescan(
    out: Annotated[Path, typer.Option(help="A new or empty folder. It gets mud/ and sand/.")],
    mud: Annotated[int, typer.Option(min=0, help="Crops on mud.")] = 209,
    sand: Annotated[int, typer.Option(min=0, help="Crops on rippled sand.")] = 174,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Side-scan crops of a cylinder on mud and on sand, with highlight and shadow labelled."""
    from ..simulate.export import write_crops

    write_crops(out, {"mud": mud, "sand": sand}, seed)
    print(f"Wrote {mud} crops on mud and {sand} on sand to {out}")
