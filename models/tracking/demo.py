"""One simulated record, tracked."""

from pathlib import Path

import numpy as np
from PIL import Image

from ..btr.paper import Case, Window, render, target_columns
from .outputs import Outputs
from .pipeline import track
from .tracks import Tracks

_TARGETS = 5
_SEED = 186  # its tracks cross each other and ±180°


def track_simulated(out: Path, seed: int = _SEED) -> tuple[Tracks, list[Path]]:
    """Write a record of five targets to `out` and track it. Returns the tracks and the files, plot last."""
    rng = np.random.default_rng(seed)
    columns = np.vstack([target_columns(rng)[:1] for _ in range(_TARGETS)])
    record, _ = render(rng, columns, Case(detection_probability=0.5, snr_db=5), Window())
    tracks = track(record)
    outputs, picture = Outputs.named(out, "record"), out / "record.png"
    outputs.write(record, tracks, "Simulated record, 5 dB, targets showing in half the rows")
    Image.fromarray(record).save(picture, compress_level=1)
    return tracks, [picture, *outputs]
