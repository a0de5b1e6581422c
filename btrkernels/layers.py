"""Sweeps as modules: one on its own, and the SC, ESC and MSC layers."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, fx, nn

from . import checks, conversion
from .bound import SweepWeights, tracked_together
from .ops.layout import channels_last, laid_out_as
from .ops.library import UNFUSED, backend_name
from .ops.sweep import sweep
from .stencil import DIRECTIONS, KERNELS

_VERTICAL = ("down", "up")
_SKIP_LAST_MARKER = "skips_last"


class Sweep(SweepWeights):
    """One sweep with its own weights. The other options are those of `btrkernels.sweep`.

    With `max_gain`, weights that could amplify by more than that from slice to slice are scaled down as they
    are used. Below 1, it keeps the output bounded on a map of any size.
    """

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
        max_gain: float | None = None,
    ) -> None:
        checks.check_count("channels", channels)
        checks.check_count("kernel_size", kernel_size)
        if kernel_size % 2 == 0:
            raise ValueError(f"kernel_size must be odd, got {kernel_size}")
        checks.check_choice("direction", direction, DIRECTIONS)
        checks.check_choice("kernel", kernel, KERNELS)
        super().__init__(channels, direction, kernel_size, kernel, max_gain)
        self.wrap, self._skip_last = wrap, bool(skip_last)
        self.register_parameter("bias", nn.Parameter(torch.empty(channels)) if bias else None)
        # Its presence marks weights trained with `skip_last`, so that they cannot load without it.
        self.register_buffer(_SKIP_LAST_MARKER, torch.ones(()) if skip_last else None)
        self.register_load_state_dict_pre_hook(_check_skip_last)
        self.reset_parameters()

    @property
    def skip_last(self) -> bool:
        return self._skip_last

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor, weight: Tensor | None = None) -> Tensor:
        """`weight` stands in for the sweep's own, when its layer has bounded several sweeps at once."""
        if isinstance(x, fx.Proxy):
            if (node := _record_as_leaf(self, x)) is not None:
                return node
            weight = self.weight
        if weight is None:
            weight = self.weight if self._max_gain is None else self._running_weight()
        return sweep(
            x,
            weight,
            self.direction,
            self.bias,
            kernel=self.kernel,
            wrap=self.wrap,
            skip_last=self._skip_last,
        )

    def extra_repr(self) -> str:
        return (
            f"{self.channels}, {self.direction!r}, kernel_size={self.kernel_size}, kernel={self.kernel!r}, "
            f"bias={self.bias is not None}, wrap={self.wrap}, skip_last={self.skip_last}, "
            f"max_gain={self.max_gain}"
        )


def _check_skip_last(
    layer: Sweep, state: dict[str, Any], prefix: str, metadata: dict[str, Any], *_: Any
) -> None:
    """Raises even with `strict=False`."""
    weight, marked = state.get(f"{prefix}weight"), prefix + _SKIP_LAST_MARKER in state
    if weight is None or marked == layer.skip_last:
        return
    if not marked and isinstance(weight, nn.Parameter) and "version" not in metadata:
        return  # from `named_parameters`, which never holds a marker
    cure = (
        ""
        if marked
        else f". If only its marker was left out, add {prefix}{_SKIP_LAST_MARKER} = torch.ones(())"
    )
    raise RuntimeError(
        f"{prefix}weight was saved with skip_last={marked}, but the layer has skip_last={not marked}{cure}"
    )


def _record_as_leaf(layer: nn.Module, x: fx.Proxy) -> Any:
    """One node that calls `layer`, as `torch.fx` records torch's own layers. None if `layer` is the root."""
    tracer: Any = x.tracer
    if path := tracer.path_of_module(layer):
        return tracer.create_proxy("call_module", path, (x,), {})
    if getattr(layer, "max_gain", None) is not None:
        raise fx.proxy.TraceError("to trace a Sweep with max_gain on its own, put it in an nn.Sequential")
    return None


class _Sweeps(nn.Module):
    """Sweeps in sequence, named `down`, `up`, ... and, with the X kernel, `x_down`, `x_up`, ..."""

    _bounded = False

    def __init__(
        self,
        kernels: Iterable[str],
        directions: Iterable[str],
        channels: int,
        kernel_size: int,
        bias: bool,
        wrap: bool,
        max_gain: float | None,
        skip_last: bool = False,
    ) -> None:
        super().__init__()
        self._bounded = max_gain is not None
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
                    max_gain=max_gain,
                )
                self.add_module(direction if kernel == "line" else f"{kernel}_{direction}", layer)

    def forward(self, x: Tensor) -> Tensor:
        if isinstance(x, fx.Proxy):
            node = _record_as_leaf(self, x)
            return nn.Sequential(*self.children()).forward(x).clone() if node is None else node
        checks.check_map(x)
        fused = backend_name() not in UNFUSED
        y = channels_last(x) if fused else x
        sweeps = list(self.children())
        weights = tracked_together(sweeps) if self._bounded else {}
        for index, layer in enumerate(sweeps):
            y = layer(y, weights[index]) if index in weights else layer(y)
        if not fused:
            return y
        result = laid_out_as(y, x)
        # Backward reads `y`, which an in-place ReLU or `+=` after this layer must not reach.
        return y.clone() if result is y and y.requires_grad else result


class SC(_Sweeps):
    """SCNN's spatial convolution: line sweeps down, up, right and left.

    `wrap` applies to down and up. `skip_last` applies to up and left. `max_gain` bounds each `Sweep`.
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
        max_gain: float | None = None,
    ) -> None:
        super().__init__(["line"], DIRECTIONS, channels, kernel_size, bias, wrap, max_gain, skip_last)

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
        """Copies of the weights, within `max_gain`, as four convolutions: down, up, right and left."""
        convs = []
        for layer in (self.down, self.up, self.right, self.left):
            conv = conversion.empty_conv(layer.direction, layer.channels, layer.kernel_size, layer.wrap)
            conversion.copy_parameters(layer, conv)
            with torch.no_grad():
                conv.weight.copy_(layer.effective_weight().view_as(conv.weight))
            convs.append(conv)
        return tuple(convs)


class ESC(_Sweeps):
    """Extended spatial convolution: SC's four sweeps, then the same four with the X kernel.

    `wrap` applies to down and up. `max_gain` bounds each `Sweep`.
    """

    def __init__(
        self,
        channels: int,
        kernel_size: int = 9,
        *,
        bias: bool = False,
        wrap: bool = False,
        max_gain: float | None = None,
    ) -> None:
        super().__init__(["line", "x"], DIRECTIONS, channels, kernel_size, bias, wrap, max_gain)


class MSC(_Sweeps):
    """Modified spatial convolution: line sweeps down and up, then X sweeps down and up."""

    def __init__(
        self,
        channels: int,
        kernel_size: int = 9,
        *,
        bias: bool = False,
        wrap: bool = False,
        max_gain: float | None = None,
    ) -> None:
        super().__init__(["line", "x"], _VERTICAL, channels, kernel_size, bias, wrap, max_gain)
