"""The three files that are written for each record."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..io.output import written
from .plot import draw
from .tracks import Tracks


class Outputs(NamedTuple):
    table: Path
    mask: Path
    plot: Path

    @classmethod
    def named(cls, folder: Path, stem: str) -> "Outputs":
        return cls(*(folder / f"{stem}.{ending}" for ending in ("tracks.csv", "mask.png", "plot.png")))

    def write(self, tracks: Tracks, title: str, overwrite: bool = False) -> None:
        tracks.to_csv(self.table, overwrite)
        with written(self.mask, overwrite) as file:
            Image.fromarray(tracks.mask * np.uint8(255)).save(file, "PNG", compress_level=1)
        with written(self.plot, overwrite) as file:
            draw(tracks, file, title)
