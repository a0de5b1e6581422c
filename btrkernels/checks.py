"""Argument checks, shared by the operators, the modules and the oracles."""

from collections.abc import Collection, Sequence
from numbers import Integral
from typing import NoReturn

import torch
from torch import Tensor

from .stencil import DIRECTIONS, KERNELS

FLOAT_TYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64)


def being_traced() -> bool:
    """Whether a compiler, an exporter or TorchScript is recording the call."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def refuse_scripting(module: object) -> NoReturn:
    raise RuntimeError(f"{type(module).__name__} cannot be scripted; use torch.jit.trace or torch.export")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")


def check_count(name: str, value: object) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or value < 1:
        raise ValueError(f"{name} must be a positive integer, got {value!r}")


def check_tensor(name: str, value: object, dtypes: Sequence[torch.dtype] = FLOAT_TYPES) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(value).__name__}")
    if value.dtype not in dtypes:
        raise TypeError(f"{name} has dtype {value.dtype}; expected one of {', '.join(map(str, dtypes))}")


def check_device(name: str, value: Tensor, other_name: str, other: Tensor) -> None:
    if value.device != other.device:
        raise ValueError(f"{name} is on device {value.device}, but {other_name} is on {other.device}")


def check_map(x: Tensor) -> None:
    check_tensor("x", x)
    if x.ndim != 4:
        raise ValueError(f"x must have 4 dimensions (N, C, H, W), got shape {tuple(x.shape)}")


def sweep_operands(
    x: Tensor, weight: Tensor, bias: Tensor | None, direction: str, kernel: str
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Check a sweep's arguments, and return its tensors in the type that it runs in."""
    check_map(x)
    check_choice("direction", direction, DIRECTIONS)
    check_choice("kernel", kernel, KERNELS)
    device, dtype, channels = x.device, x.dtype, x.shape[1]
    kind = "cuda" if x.is_cuda else "cpu" if x.is_cpu else device.type  # which alone takes longer
    autocast = kind != "meta" and torch.is_autocast_enabled(kind)
    for name, value in (("weight", weight),) if bias is None else (("weight", weight), ("bias", bias)):
        if isinstance(value, Tensor) and value.dtype == dtype and value.device == device:
            continue
        check_tensor(name, value)
        check_device(name, value, "x", x)
        if not autocast:
            raise TypeError(f"{name} has dtype {value.dtype}, but x has {dtype}")
    shape, arms = weight.shape, KERNELS[kernel].arms
    if len(shape) != 3 or shape[0] != channels or shape[1] != channels:
        raise ValueError(
            f"weight must have shape ({channels}, {channels}, taps) for x with {channels} channels, "
            f"got {tuple(shape)}"
        )
    if shape[2] % arms != 1:
        raise ValueError(
            f"weight has {shape[2]} taps, but kernel={kernel!r} needs an odd kernel size, "
            f"which gives 1, {1 + arms}, {1 + 2 * arms}, ... taps"
        )
    if bias is not None and bias.shape != (channels,):
        raise ValueError(f"bias must have shape ({channels},), got {tuple(bias.shape)}")
    if not autocast:
        return x, weight, bias
    dtype = dtype if dtype == torch.float64 else torch.get_autocast_dtype(kind)
    return x if x.dtype == dtype else x.to(dtype), weight.to(dtype), None if bias is None else bias.to(dtype)
