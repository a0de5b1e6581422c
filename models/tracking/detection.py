"""The network's verdict on a record of any length, reduced to a few peaks in each row."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch

from ..btr.normalise import NORMAL_SCORES, normal_scores
from ..networks.tracker import STRIDE, Tracker
from ..training.checkpoint import load_checkpoint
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
        preparation = data.get("preparation", {})
        if any(preparation.values()):
            raise ValueError(f"{model} was trained on resized or adjusted images: use segment")
        self.normalise = normal_scores if data.get("input") == NORMAL_SCORES else _unit_range
        self.network = checkpoint.network()

    def __call__(self, record: np.ndarray, wrap: bool) -> Peaks:
        """Chunks are normalised one by one, so a gain that drifts over hours does no harm."""
        height, width = record.shape
        size = int(np.clip(CHUNK_CELLS // width, *CHUNK_ROWS)) // STRIDE[0] * STRIDE[0]
        parts = []
        for start in range(0, height, size):
            # A short last chunk looks further back, to be ranked among as many rows as the others.
            top = max(min(start - MARGIN_ROWS, (height - size) // STRIDE[0] * STRIDE[0]), 0)
            chances = self.probabilities(record[top : start + size + MARGIN_ROWS], wrap)
            peaks = find_peaks(chances[start - top :][:size], wrap)
            parts.append(replace(peaks, rows=peaks.rows + start))
        return Peaks.joined(parts)

    @torch.inference_mode()
    def probabilities(self, chunk: np.ndarray, wrap: bool) -> np.ndarray:
        image = torch.from_numpy(self.normalise(chunk))[None, None]
        logits = self.network(image, wrap) if isinstance(self.network, Tracker) else self.network(image)
        chances = logits[0, 0].sigmoid() if logits.shape[1] == 1 else logits[0].softmax(0)[1]
        return chances.numpy()


@cache
def shipped_detector() -> Detector:
    return Detector()


def _unit_range(chunk: np.ndarray) -> np.ndarray:
    """The 0-1 scale of the networks that were trained on plain pictures."""
    if chunk.dtype == np.uint8:
        return chunk / np.float32(255)
    values = np.ma.masked_invalid(chunk.astype(float))
    return ((values - values.min()) / np.ma.ptp(values)).filled(0).astype(np.float32)
