"""The oracles: plain PyTorch and plain autograd, sharing no arithmetic with the fast paths."""

from .losses import cross_entropy, tversky_loss
from .shifts import resa, resa_step
from .sweeps import sweep

__all__ = ["cross_entropy", "resa", "resa_step", "sweep", "tversky_loss"]
