"""The oracles: plain PyTorch and plain autograd, sharing no arithmetic with the fast paths."""

from .losses import tversky_loss
from .sweeps import sweep

__all__ = ["sweep", "tversky_loss"]
