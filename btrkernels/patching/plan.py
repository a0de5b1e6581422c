"""What a layer computes, as steps on its own convolutions, and for which calls that holds."""

from typing import Any, NamedTuple

from torch import Tensor, nn

from ..checks import FLOAT_TYPES
from ..ops import resa
from ..ops.layout import channels_last, laid_out_as
from ..ops.library import UNFUSED, backend_name
from ..ops.sweep import sweep
from ..torch_internals import has_hooks


class SweepStep(NamedTuple):
    conv: str  # its path from the layer
    direction: str
    skip_last: bool


class ShiftStep(NamedTuple):
    """A step of RESA, whose shift is `sign * (slices // divisor)`."""

    conv: str
    axis: int
    sign: int
    divisor: int
    alpha: float


class Part(NamedTuple):
    """A module that the layer's own code calls, as it was when that was probed."""

    path: str
    kind: type[nn.Module]
    settings: dict[str, Any]


class Plan(NamedTuple):
    method: str
    steps: tuple[Any, ...]  # all `SweepStep` or all `ShiftStep`
    in_place: bool  # whether the layer writes its result into its input
    size: tuple[int, ...] | None = None  # (H, W), if the layer serves only one
    settings: tuple[tuple[str, Any], ...] = ()  # the layer's attributes that its code reads
    parts: tuple[Part, ...] = ()

    def holds(self, layer: nn.Module, x: object) -> bool:
        """Whether the steps still do what the layer's own code would do with `x`, hooks included."""
        if not isinstance(x, Tensor) or x.ndim != 4 or x.dtype not in FLOAT_TYPES:
            return False
        if self.size is not None and (x.shape[2], x.shape[3]) != self.size:
            return False
        for name, value in self.settings:
            current = getattr(layer, name, None)
            if type(current) is not type(value) or current != value:
                return False
        for path, kind, settings in self.parts:
            part = _submodule(layer, path)
            if part is None or type(part) is not kind or has_hooks(part) or "forward" in part.__dict__:
                return False
            for name, value in settings.items():
                if getattr(part, name) != value:
                    return False
        return True

    def run(self, layer: nn.Module, x: Tensor) -> Tensor:
        run_steps = _run_sweeps if isinstance(self.steps[0], SweepStep) else _run_shifts
        if self.in_place:
            return x.copy_(run_steps(layer, x.clone(), self.steps))
        return run_steps(layer, x, self.steps).to(x.dtype)  # under autocast, `x + message` has x's type


def _submodule(layer: nn.Module, path: str) -> Any:
    """None if it has been removed."""
    module: Any = layer
    for name in path.split("."):
        module = getattr(module, name, None)
    return module


def _run_sweeps(layer: nn.Module, x: Tensor, steps: tuple[SweepStep, ...]) -> Tensor:
    fused = backend_name() not in UNFUSED
    y = channels_last(x) if fused else x
    for path, direction, skip_last in steps:
        conv = _submodule(layer, path)
        wrap = conv.padding_mode == "circular"
        y = sweep(y, conv.weight.flatten(2), direction, conv.bias, wrap=wrap, skip_last=skip_last)
    result = laid_out_as(y, x) if fused else y
    return y.clone() if result is y and y.requires_grad else result  # backward reads `y`


def _run_shifts(layer: nn.Module, x: Tensor, steps: tuple[ShiftStep, ...]) -> Tensor:
    bound = []
    for path, axis, sign, divisor, alpha in steps:
        conv, shift = _submodule(layer, path), sign * (x.shape[axis] // divisor)
        bound.append(resa.Step(conv.weight.flatten(2), conv.bias, axis, shift, alpha))
    return resa.run_steps(x, bound)
