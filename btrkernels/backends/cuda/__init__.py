"""The "cuda" back end: the kernels of csrc/cuda, for NVIDIA GPUs from the V100 on.

Nothing here reads a tensor's values or keeps a tensor, so every call can be captured in a CUDA graph.
"""

from importlib import import_module
from importlib.util import find_spec

from .losses import CudaLosses
from .sweeps import CudaSweeps


class Cuda(CudaSweeps, CudaLosses):
    pass


NOT_BUILT = "it was not built: install btrkernels again with nvcc on PATH, and without BTRKERNELS_CUDA=0"
BACKEND = Cuda(import_module("btrkernels._cuda")) if find_spec("btrkernels._cuda") else NOT_BUILT
