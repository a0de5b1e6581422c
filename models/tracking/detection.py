"""A trained network's verdict on a window of a record, reduced to a few peaks in each row."""

from functools import cache
from pathlib import Path

import numpy as np
import torch

from ..inference.predictions import check_finite
from ..inference.preparation import Preparation, PreparedImage
from ..inference.record_planes import record_planes
from ..inference.scales import Scale, storage_of
from ..io.rasters import Raster
from ..networks.checkpoint import load_checkpoint
from ..networks.tracker import LEAST_RATE_ERROR, MotionTracker, Tracker
from .peaks import Maps, Peaks, find_peaks

SHIPPED_WEIGHTS = Path(__file__).with_name("tracker.safetensors")
_UNKNOWN_RATE = 3.0  # columns a row: the error of a network that gives no rate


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

    def __call__(self, window: np.ndarray, wrap: bool) -> Peaks:
        """Each window is prepared on its own, so a gain that drifts over hours does no harm."""
        return find_peaks(self.maps(window, wrap), wrap)

    def _prepared(self, window: np.ndarray) -> np.ndarray:
        """A record may be on any scale. Where the model knows none for its type, its own range serves."""
        if isinstance(self.network, MotionTracker):
            return record_planes(window)
        preparation, raster = self.preparation, Raster.of(window)
        known = preparation.ranks or storage_of(window.dtype) in ("8-bit", *(preparation.scales or ()))
        if not known and len(values := window[np.isfinite(window)]):
            low, high = float(values.min()), float(values.max())
            preparation = preparation.stating(Scale(low, high if high > low else low + 1))
        return PreparedImage(raster, preparation).network_input(raster.whole)[0][None]

    @torch.inference_mode()
    def maps(self, window: np.ndarray, wrap: bool) -> Maps:
        image = torch.from_numpy(self._prepared(window))[None]
        (output,) = self.network(image, wrap) if isinstance(self.network, Tracker) else self.network(image)
        check_finite(output.sum().isfinite())
        if isinstance(self.network, MotionTracker):
            on_track, sounding = output[:2].sigmoid().numpy()
            return Maps(on_track, sounding, output[2].numpy(), output[3].exp().numpy() + LEAST_RATE_ERROR)
        on_track = output[0].sigmoid() if len(output) == 1 else output.softmax(0)[1]
        return Maps(
            on_track.numpy(), *(np.broadcast_to(each, window.shape) for each in (1, 0, _UNKNOWN_RATE))
        )


@cache
def _shipped_detector() -> Detector:
    return Detector()


def as_detector(model: Detector | str | Path | None) -> Detector:
    return model if isinstance(model, Detector) else Detector(model) if model else _shipped_detector()
