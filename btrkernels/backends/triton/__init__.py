"""The "triton" back end: kernels for NVIDIA GPUs from sm_80 on, which also run in Triton's interpreter."""

from .launch import Triton

BACKEND = Triton()
