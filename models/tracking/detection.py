"""The network's verdict on a record of any length, reduced to a few peaks in each row."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch

from ..inference.predictions import check_finite
from ..inference.preparation import Preparation, PreparedImage
from ..inference.scales import Scale, storage_of
from ..inference.windows import even_spans
from ..io.rasters import Raster
from ..networks.checkpoint import load_checkpoint
from ..networks.tracker import Tracker
from .peaks import Peaks, find_peaks

SHIPPED_WEIGHTS = Path(__file__).with_name("tracker.safetensors")
CHUNK_CELLS = 2**20
CHUNK_ROWS = (128, 1024)  # least and most
MARGIN_ROWS = 64  # on each side of a chunk, for context only


class Detector:
    """A trained network: a run's folder or a checkpoint, and by default the one that is shipped."""

    def __init__(self, model: str | Path = SHIPPED_WEIGHTS) -> None:
        checkpoint = load_checkpoint(model)
        classes, data = checkpoint.config["classes"], checkpoint.config["data"]
        if len(classes) != 2:
            raise ValueError(f"{model} has the classes {', '.join(classes)}, but a tracker has two")
        self.preparation = Preparation.of(data)
        if self.preparation.resize:
            raise ValueError(f"{model} was trained on resized images: use segment")
        self.network = checkpoint.network()

    def __call__(self, record: np.ndarray, wrap: bool) -> Peaks:
        """Chunks are prepared one by one, so a gain that drifts over hours does no harm."""
        height, width = record.shape
        size = int(np.clip(CHUNK_CELLS // width, *CHUNK_ROWS))
        parts = []
        for rows in even_spans(height, size + 2 * MARGIN_ROWS, MARGIN_ROWS):
            peaks = find_peaks(self.probabilities(record[rows.seen], wrap)[rows.kept_in_tile], wrap)
            parts.append(replace(peaks, rows=peaks.rows + rows.kept.start))
        return Peaks.joined(parts)

    def _prepared(self, chunk: np.ndarray) -> np.ndarray:
        """A record may be on any scale. Where the model knows none for its type, its own range serves."""
        preparation, raster = self.preparation, Raster.of(chunk)
        known = preparation.ranks or storage_of(chunk.dtype) in ("8-bit", *(preparation.scales or ()))
        if not known and len(values := chunk[np.isfinite(chunk)]):
            low, high = float(values.min()), float(values.max())
            preparation = preparation.stating(Scale(low, high if high > low else low + 1))
        return PreparedImage(raster, preparation).network_input(raster.whole)[0]

    @torch.inference_mode()
    def probabilities(self, chunk: np.ndarray, wrap: bool) -> np.ndarray:
        image = torch.from_numpy(self._prepared(chunk))[None, None]
        logits = self.network(image, wrap) if isinstance(self.network, Tracker) else self.network(image)
        check_finite(logits.sum().isfinite())
        chances = logits[0, 0].sigmoid() if logits.shape[1] == 1 else logits[0].softmax(0)[1]
        return chances.numpy()


@cache
def shipped_detector() -> Detector:
    return Detector()
