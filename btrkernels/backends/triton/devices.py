"""What the launcher knows of a device: whether Triton runs there, and how large the card is."""

from functools import cache

import torch
import triton
import triton.language as tl

from .numerics import INTERPRETED
from .plans import Card


@triton.jit
def trial(steps: tl.tensor) -> None:
    """Does nothing. It loops because some interpreters cannot, under NumPy 2.4."""
    for _ in range(steps):
        pass


def _unsupported(device: torch.device) -> str | None:
    if INTERPRETED and device.type in ("cpu", "cuda"):
        return None
    if device.type != "cuda" or torch.version.hip:
        return f"it needs an NVIDIA GPU (or TRITON_INTERPRET=1), and the tensors are on {device}"
    major, minor = torch.cuda.get_device_capability(device)
    if major < 8:
        return f"it needs compute capability 8.0 or later, and {device} has {major}.{minor}"
    return None


@cache
def unsupported_reason(device: torch.device) -> str | None:
    """Why no kernel can run on `device`. Only a launch shows that Triton has the C compiler, the Python
    headers and the driver that it needs."""
    if reason := _unsupported(device):
        return reason
    try:
        with torch.cuda.device(device if device.type == "cuda" else -1):
            trial[(1,)](2)
    except Exception as error:  # Triton's failures have no common base
        cause = " ".join(str(error).split())
        advice = " (older interpreters need numpy<2.4)" if INTERPRETED else ""
        return f"Triton {triton.__version__} cannot launch a kernel on {device}: {cause}{advice}"
    return None


@cache
def card_of(device: torch.device) -> Card:
    if INTERPRETED:  # it runs one program at a time
        return Card(processors=1, shared_bytes=2**18)
    properties = triton.runtime.driver.active.utils.get_device_properties(device.index)
    return Card(properties["multiprocessor_count"], properties["max_shared_mem"])
