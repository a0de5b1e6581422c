"""Fused slice-by-slice message passing and Tversky losses for PyTorch."""

from importlib import import_module
from types import ModuleType

from . import reference
from .backends import use_backend
from .layers import ESC, MSC, SC, Sweep
from .losses import (
    CrossEntropyLoss,
    DiceCELoss,
    DiceLoss,
    FocalTverskyLoss,
    ModifiedFocalTverskyLoss,
    ModifiedTverskyLoss,
    TverskyLoss,
)
from .ops.sweep import sweep
from .ops.tversky import cross_entropy, tversky_loss
from .patching import convert
from .resa import RESA

__all__ = [
    "ESC",
    "MSC",
    "RESA",
    "SC",
    "CrossEntropyLoss",
    "DiceCELoss",
    "DiceLoss",
    "FocalTverskyLoss",
    "ModifiedFocalTverskyLoss",
    "ModifiedTverskyLoss",
    "Sweep",
    "TverskyLoss",
    "convert",
    "cross_entropy",
    "reference",
    "sweep",
    "tversky_loss",
    "use_backend",
]


def __getattr__(name: str) -> ModuleType:
    if name == "models":  # `btrkernels.models.UNet` works after a bare `import btrkernels`
        return import_module(f"{__name__}.models")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
