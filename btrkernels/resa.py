"""The RESA layer: Zheng et al., "RESA: Recurrent Feature-Shift Aggregator for Lane Detection", AAAI 2021."""

import math
from numbers import Real

import torch
from torch import Tensor, fx, nn

from . import checks
from .layers import _record_as_leaf
from .ops.resa import Step, run_steps

# where a slice's message comes from -> (the axis of NCHW, the sign of the shift), in the authors' order
SOURCES = {"below": (2, 1), "above": (2, -1), "right": (3, 1), "left": (3, -1)}


class RESA(nn.Module):
    """Every row, then every column, gains `alpha · relu(weight ∗ a slice some way off)`, all at once.

    Rows read from below for `iterations` steps, then from above; columns from the right, then from the left.
    Step `i` reaches `size // 2 ** (iterations - i)` slices, around the map's edge, and has its own
    (C, C, kernel_size) weight: `from_below[i]`, `from_above[i]`, `from_right[i]` or `from_left[i]`.
    """

    _alpha: float
    __prepare_scriptable__ = checks.refuse_scripting

    def __init__(
        self, channels: int, kernel_size: int = 9, *, iterations: int = 4, alpha: float = 2.0
    ) -> None:
        super().__init__()
        for name, count in (("channels", channels), ("kernel_size", kernel_size), ("iterations", iterations)):
            checks.check_count(name, count)
        if kernel_size % 2 == 0:
            raise ValueError(f"kernel_size must be odd, got {kernel_size}")
        self.channels, self.kernel_size, self.iterations = int(channels), int(kernel_size), int(iterations)
        self.alpha = alpha
        for source in SOURCES:
            weights = (torch.empty(channels, channels, kernel_size) for _ in range(iterations))
            self.add_module(f"from_{source}", nn.ParameterList(weights))
        self.reset_parameters()

    @property
    def alpha(self) -> float:
        return self._alpha

    @alpha.setter
    def alpha(self, value: float) -> None:
        if not isinstance(value, Real) or not 0 < value < math.inf:
            raise ValueError(f"alpha must be a finite number above 0, got {value!r}")
        self._alpha = float(value)

    def reset_parameters(self) -> None:
        bound = math.sqrt(2 / (5 * self.channels * self.kernel_size))
        for weight in self.parameters():
            nn.init.uniform_(weight, -bound, bound)

    def forward(self, x: Tensor) -> Tensor:
        if isinstance(x, fx.Proxy):
            if (node := _record_as_leaf(self, x)) is None:
                raise fx.proxy.TraceError("to trace a RESA on its own, put it in an nn.Sequential")
            return node
        checks.check_map(x)
        steps = [
            Step(weight, None, axis, sign * (x.shape[axis] // 2 ** (self.iterations - i)), self._alpha)
            for source, (axis, sign) in SOURCES.items()
            for i, weight in enumerate(getattr(self, f"from_{source}"))
        ]
        return run_steps(x, steps)

    def extra_repr(self) -> str:
        sizes = f"{self.channels}, kernel_size={self.kernel_size}"
        return f"{sizes}, iterations={self.iterations}, alpha={self.alpha}"
