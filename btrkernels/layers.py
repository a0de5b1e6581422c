"""Sweeps as modules: one on its own, and the SC, ESC and MSC layers."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from . import checks, conversion
from .ops.layout import channels_last, laid_out_as
from .ops.library import UNFUSED, backend_name
from .ops.sweep import sweep
from .stencil import DIRECTIONS, KERNELS

_VERTICAL = ("down", "up")
_SKIP_LAST_MARKER = "skips_last"


class Sweep(nn.Module):
    """One sweep with its own weights. The options are those of `btrkernels.sweep`."""

    bias: nn.Parameter | None
    __prepare_scriptable__ = checks.refuse_scripting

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
        self.kernel, self.wrap, self._skip_last = kernel, wrap, bool(skip_last)
        taps = 1 + KERNELS[kernel].arms * (kernel_size // 2)
        self.weight = nn.Parameter(torch.empty(channels, channels, taps))
        self.register_parameter("bias", nn.Parameter(torch.empty(channels)) if bias else None)
        # Its presence marks weights trained with `skip_last`, so that they cannot load without it.
        self.register_buffer(_SKIP_LAST_MARKER, torch.ones(()) if skip_last else None)
        self.reset_parameters()

    @property
    def skip_last(self) -> bool:
        return self._skip_last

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

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        saved = prefix + _SKIP_LAST_MARKER in state_dict
        if f"{prefix}weight" in state_dict and saved != self.skip_last:
            errors = args[-1]  # raised even with strict=False
            errors.append(
                f"{prefix}weight was saved with skip_last={saved}, but the layer has skip_last={not saved}"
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
        fused = backend_name() not in UNFUSED
        y = channels_last(x) if fused else x
        for layer in self.children():
            y = layer(y)
        if not fused:
            return y
        result = laid_out_as(y, x)
        # Backward reads `y`, which an in-place ReLU or `+=` after this layer must not reach.
        return y.clone() if result is y and y.requires_grad else result


class SC(_Sweeps):
    """SCNN's spatial convolution: line sweeps down, up, right and left.

    `wrap` applies to down and up. `skip_last` applies to up and left.
    """

    down: Sweep
    up: Sweep
    right: Sweep
    left: Sweep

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

    @classmethod
    def from_convs(
        cls, down: nn.Conv2d, up: nn.Conv2d, right: nn.Conv2d, left: nn.Conv2d, *, skip_last: bool = False
    ) -> "SC":
        """Copy the four convolutions of an SCNN model: (1, k) for down and up, (k, 1) for right and left.

        Pass `skip_last=True` if its up and left loops stop before index 0. Circular padding on both
        `down` and `up` becomes `wrap=True`. A convolution that a sweep cannot represent is refused.
        """
        wrap = all(getattr(conv, "padding_mode", None) == "circular" for conv in (down, up))
        convs = dict(zip(DIRECTIONS, (down, up, right, left), strict=True))
        for direction, conv in convs.items():
            conversion.check_conv(direction, conv, down, wrap and direction in _VERTICAL)
        with torch.device("meta"):  # nothing to allocate, and no random numbers drawn
            layer = cls(down.in_channels, max(down.kernel_size), wrap=wrap, skip_last=skip_last)
        for direction, conv in convs.items():
            conversion.copy_parameters(conv, getattr(layer, direction))
        if skip_last:
            for marked in (layer.up, layer.left):
                marked.register_buffer(_SKIP_LAST_MARKER, down.weight.new_ones(()))
        return layer.train(down.training)

    def to_convs(self) -> tuple[nn.Conv2d, ...]:
        """Copies of the weights as four convolutions: down, up, right and left."""
        convs = []
        for layer in (self.down, self.up, self.right, self.left):
            conv = conversion.empty_conv(layer.direction, layer.channels, layer.kernel_size, layer.wrap)
            conversion.copy_parameters(layer, conv)
            convs.append(conv)
        return tuple(convs)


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
