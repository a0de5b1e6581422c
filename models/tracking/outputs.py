"""The three files that are written for each record."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from .axes import TimeDirection, time_downward
from .plot import draw
from .tracks import Tracks


class Outputs(NamedTuple):
    table: Path
    mask: Path
    plot: Path

    @classmethod
    def named(cls, folder: Path, stem: str) -> "Outputs":
        return cls(*(folder / f"{stem}.{ending}" for ending in ("tracks.csv", "mask.png", "plot.png")))

    def write(self, record: np.ndarray, tracks: Tracks, title: str, time: TimeDirection = "down") -> None:
        self.table.parent.mkdir(parents=True, exist_ok=True)
        tracks.to_csv(self.table)
        Image.fromarray(tracks.mask * np.uint8(255)).save(self.mask, compress_level=1)
        draw(time_downward(record, time), tracks, self.plot, title)
