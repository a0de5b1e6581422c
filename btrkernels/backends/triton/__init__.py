"""The "triton" back end: kernels for NVIDIA GPUs from sm_80 on, which also run in Triton's interpreter."""

from .launch import TritonSweeps
from .losses import TritonLosses
from .variants import TritonVariants


class Triton(TritonSweeps, TritonLosses, TritonVariants):
    pass


BACKEND = Triton()
