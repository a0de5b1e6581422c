"""One simulated record, tracked."""

from pathlib import Path

import numpy as np
from PIL import Image

from ..io.output import written
from ..simulate.paper import Case, Window, render, target_columns
from .outputs import Outputs
from .pipeline import track
from .tracks import Tracks

_TARGETS = 5
_SEED = 186  # its tracks cross each other and ±180°


def demo_files(out: Path) -> list[Path]:
    return [out / "record.png", *Outputs.named(out, "record")]


def track_simulated(out: Path, overwrite: bool = False, seed: int = _SEED) -> tuple[Tracks, list[Path]]:
    """Write a record of five targets to `out` and track it. Returns the tracks and the files, plot last."""
    rng = np.random.default_rng(seed)
    columns = np.vstack([target_columns(rng)[:1] for _ in range(_TARGETS)])
    record, _ = render(rng, columns, Case(detection_probability=0.5, snr_db=5), Window())
    tracks = track(record)
    picture, *outputs = files = demo_files(out)
    Outputs(*outputs).write(tracks, "Simulated record, 5 dB, targets showing in half the rows", overwrite)
    with written(picture, overwrite) as file:
        Image.fromarray(record).save(file, "PNG", compress_level=1)
    return tracks, files
