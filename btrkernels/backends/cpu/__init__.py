"""The "cpu" back end: the vectorised C++ kernels of csrc/cpu, which compute in float32."""

from .extension import INSTRUCTION_SETS as INSTRUCTION_SETS
from .losses import CpuLosses
from .sweeps import CpuSweeps


class Cpu(CpuSweeps, CpuLosses):
    pass


BACKEND = Cpu()
