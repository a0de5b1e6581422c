"""The reference networks, and what trains and runs them. Each name is imported on first use."""

import pkgutil
from typing import Any

from .extras import install_advice

_EXPORTS = {
    "Data": "data.dataset",
    "DeepLabV3Plus": "networks.deeplab",
    "Detections": "io.records.detections",
    "Detector": "tracking.detection",
    "LiveTracker": "tracking.live",
    "SegNeXt": "networks.segnext",
    "Segmenter": "inference.segmenter",
    "UNet": "networks.unet",
    "ViTAdapter": "networks.vit_adapter",
    "evaluate": "training.evaluation",
    "load_checkpoint": "networks.checkpoint",
    "load_recipe": "training.recipe",
    "read_record": "io.records.reading",
    "track": "tracking.pipeline",
    "train": "training.loop",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return pkgutil.resolve_name(f"{__name__}.{_EXPORTS[name]}:{name}")
    except ModuleNotFoundError as error:
        if (advice := install_advice(error)) is None:
            raise
        raise ModuleNotFoundError(advice, name=error.name) from None
