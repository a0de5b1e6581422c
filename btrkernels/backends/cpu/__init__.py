"""The "cpu" back end: the vectorised C++ kernels of csrc/cpu."""

from .extension import INSTRUCTION_SETS as INSTRUCTION_SETS
from .losses import CpuLosses
from .resa import CpuResa


class Cpu(CpuResa, CpuLosses):
    pass


BACKEND = Cpu()
