"""The "torch" back end: the same algorithms in PyTorch operators, for any device and for float64."""

from ..base import Workload
from .losses import PortableLosses
from .sweeps import PortableSweeps


class Portable(PortableSweeps, PortableLosses):
    def unsupported_reason(self, work: Workload) -> str | None:
        return None


BACKEND = Portable()
