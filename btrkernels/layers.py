"""Sweeps as modules: one on its own, and the SC, ESC and MSC layers."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from . import checks
from .ops.layout import channels_last, laid_out_as
from .ops.sweep import sweep
from .stencil import DIRECTIONS, KERNELS

_VERTICAL = ("down", "up")


class Sweep(nn.Module):
    """One sweep with its own weights. The options are those of `btrkernels.sweep`."""

    def __init__(
        self,
        channels: int,
        direction: str,
        kernel_size: int = 9,
        *,
        kernel: str = "line",
        bias: bool = False,
        wrap: bool = False,
        skip_last: bool = False,
    ) -> None:
        super().__init__()
        checks.check_count("channels", channels)
        checks.check_count("kernel_size", kernel_size)
        if kernel_size % 2 == 0:
            raise ValueError(f"kernel_size must be odd, got {kernel_size}")
        checks.check_choice("direction", direction, DIRECTIONS)
        checks.check_choice("kernel", kernel, KERNELS)
        self.channels, self.direction, self.kernel_size = channels, direction, kernel_size
        self.kernel, self.wrap, self.skip_last = kernel, wrap, skip_last
        taps = 1 + KERNELS[kernel].arms * (kernel_size // 2)
        self.weight = nn.Parameter(torch.empty(channels, channels, taps))
        self.bias = nn.Parameter(torch.empty(channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        # Gains compound from slice to slice, so He initialisation would explode on a tall map.
        bound = math.sqrt(2 / (5 * self.channels * self.weight.shape[2]))
        nn.init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        return sweep(
            x,
            self.weight,
            self.direction,
            self.bias,
            kernel=self.kernel,
            wrap=self.wrap,
            skip_last=self.skip_last,
        )

    def extra_repr(self) -> str:
        return (
            f"{self.channels}, {self.direction!r}, kernel_size={self.kernel_size}, kernel={self.kernel!r}, "
            f"bias={self.bias is not None}, wrap={self.wrap}, skip_last={self.skip_last}"
        )

    # Weights trained with `skip_last` are saved with a marker, so that they cannot load without it.
    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self.skip_last:
            destination[f"{prefix}skip_last"] = self.weight.new_ones(())

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        saved = state_dict.pop(f"{prefix}skip_last", None) is not None
        if f"{prefix}weight" in state_dict and saved != bool(self.skip_last):
            errors = args[-1]
            errors.append(
                f"{prefix}weight was saved with skip_last={saved}, but this layer has skip_last={self.skip_last}"
            )
        else:
            super()._load_from_state_dict(state_dict, prefix, *args)


class _Sweeps(nn.Module):
    """Sweeps in sequence, named `down`, `up`, ... and, with the X kernel, `x_down`, `x_up`, ..."""

    def __init__(
        self,
        kernels: Iterable[str],
        directions: Iterable[str],
        channels: int,
        kernel_size: int,
        bias: bool,
        wrap: bool,
        skip_last: bool = False,
    ) -> None:
        super().__init__()
        for kernel in kernels:
            for direction in directions:
                layer = Sweep(
                    channels,
                    direction,
                    kernel_size,
                    kernel=kernel,
                    bias=bias,
                    wrap=wrap and direction in _VERTICAL,
                    skip_last=skip_last and direction in ("up", "left"),
                )
                self.add_module(direction if kernel == "line" else f"{kernel}_{direction}", layer)

    def forward(self, x: Tensor) -> Tensor:
        checks.check_map(x)
        y = channels_last(x)
        for layer in self.children():
            y = layer(y)
        return laid_out_as(y, x)


class SC(_Sweeps):
    """SCNN's spatial convolution: line sweeps down, up, right and left.

    `wrap` applies to down and up. `skip_last` applies to up and left.
    """

    def __init__(
        self,
        channels: int,
        kernel_size: int = 9,
        *,
        bias: bool = False,
        wrap: bool = False,
        skip_last: bool = False,
    ) -> None:
        super().__init__(["line"], DIRECTIONS, channels, kernel_size, bias, wrap, skip_last)


class ESC(_Sweeps):
    """Extended spatial convolution: SC's four sweeps, then the same four with the X kernel.

    `wrap` applies to down and up.
    """

    def __init__(
        self, channels: int, kernel_size: int = 9, *, bias: bool = False, wrap: bool = False
    ) -> None:
        super().__init__(["line", "x"], DIRECTIONS, channels, kernel_size, bias, wrap)


class MSC(_Sweeps):
    """Modified spatial convolution: line sweeps down and up, then X sweeps down and up."""

    def __init__(
        self, channels: int, kernel_size: int = 9, *, bias: bool = False, wrap: bool = False
    ) -> None:
        super().__init__(["line", "x"], _VERTICAL, channels, kernel_size, bias, wrap)
