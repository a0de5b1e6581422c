"""The layers and losses as PyTorch users write them today, for the demo and the benchmarks to race."""

from collections.abc import Callable
from functools import partial
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from btrkernels import RESA, SC, Sweep
from btrkernels.conversion import empty_conv
from btrkernels.resa import SOURCES
from btrkernels.stencil import DIRECTIONS, KERNELS


def _line_conv(weight: Tensor, axis: int) -> nn.Conv2d:
    """A copy of (C, C, k) weights, for messages that travel along `axis`."""
    conv = empty_conv("down" if axis == 2 else "right", weight.shape[0], weight.shape[2], wrap=False)
    conv.weight, conv.bias = nn.Parameter(weight.detach().unsqueeze(axis).clone()), None
    return conv


def _line_loop(x: Tensor, conv: Callable[[Tensor], Tensor], axis: int, sign: int) -> Tensor:
    slices = list(x.split(1, axis))
    for i in range(len(slices))[::sign][1:]:
        slices[i] = slices[i] + conv(slices[i - sign]).relu_()
    return torch.cat(slices, axis)


class SliceLoop(nn.Module):
    """A copy of one `Sweep`, without bias, wrap or `skip_last`, as a Python loop over a list of slices."""

    def __init__(self, sweep: Sweep) -> None:
        super().__init__()
        self.axis, self.sign = DIRECTIONS[sweep.direction]
        self.radius = sweep.kernel_size // 2
        self.offsets = KERNELS[sweep.kernel].offsets(self.radius, self.axis == 2)  # (dy, dx)

    def visits(self, x: Tensor) -> range:
        return range(x.shape[self.axis])[:: self.sign][1:]

    def pad_ends(self, piece: Tensor) -> Tensor:
        ends = (self.radius, self.radius)
        return F.pad(piece, ends if self.axis == 2 else (0, 0, *ends))


class LineLoop(SliceLoop):
    """SCNN's loop: one (1, k) or (k, 1) convolution for each slice."""

    def __init__(self, sweep: Sweep) -> None:
        super().__init__(sweep)
        self.weight = nn.Parameter(sweep.weight.detach().unsqueeze(self.axis).clone())
        self.padding = (0, self.radius) if self.axis == 2 else (self.radius, 0)

    def forward(self, x: Tensor) -> Tensor:
        return _line_loop(
            x, partial(F.conv2d, weight=self.weight, padding=self.padding), self.axis, self.sign
        )


class ScnnLoop(nn.Module):
    """A copy of `SC` as lane-detection projects hold it: four `nn.Conv2d` in one module."""

    def __init__(self, layer: SC) -> None:
        super().__init__()
        self.convs = nn.ModuleList(layer.to_convs())

    def forward(self, x: Tensor) -> Tensor:
        for conv, (axis, sign) in zip(self.convs, DIRECTIONS.values(), strict=True):
            x = _line_loop(x, conv, axis, sign)
        return x


class DenseLoop(SliceLoop):
    """Any stencil as a k × k convolution for each slice, with zeros off the stencil."""

    def __init__(self, sweep: Sweep) -> None:
        super().__init__(sweep)
        square = sweep.weight.new_zeros(*sweep.weight.shape[:2], sweep.kernel_size, sweep.kernel_size)
        rows, columns = (torch.tensor(self.offsets) + self.radius).T
        square[:, :, rows, columns] = sweep.weight.detach()
        self.weight = nn.Parameter(square)

    def forward(self, x: Tensor) -> Tensor:
        slices = list(x.split(1, self.axis))
        padded = [self.pad_ends(piece) for piece in slices]
        margin = [torch.zeros_like(padded[0])] * self.radius
        padded = margin + padded + margin
        for i in self.visits(x):
            window = torch.cat(padded[i - self.sign : i - self.sign + 2 * self.radius + 1], self.axis)
            slices[i] = slices[i] + F.conv2d(window, self.weight).relu_()
            padded[i + self.radius] = self.pad_ends(slices[i])
        return torch.cat(slices, self.axis)


class GatheredLoop(SliceLoop):
    """Any stencil as a 1 × 1 convolution for each slice, on its taps gathered along the channels.

    With `hoist`, the taps that read slices not yet visited leave the loop, as one convolution of the input.
    """

    def __init__(self, sweep: Sweep, hoist: bool = False) -> None:
        super().__init__(sweep)
        # (across, along), from the slice being updated
        taps = [(dy - self.sign, dx) if self.axis == 2 else (dx - self.sign, dy) for dy, dx in self.offsets]
        hoisted = [t for t, (across, _) in enumerate(taps) if hoist and across * self.sign >= 0]
        looped = [t for t in range(len(taps)) if t not in hoisted]
        self.hoisted_taps, self.looped_taps = [taps[t] for t in hoisted], [taps[t] for t in looped]

        def pointwise(indices: list[int]) -> nn.Parameter:  # (C, C, taps) -> (C, taps · C, 1, 1)
            chosen = sweep.weight.detach().transpose(1, 2)[:, indices]
            return nn.Parameter(chosen.flatten(1)[:, :, None, None].contiguous())

        self.weight = pointwise(looped)
        self.hoisted_weight = pointwise(hoisted) if hoisted else None

    def _hoisted(self, x: Tensor, weight: Tensor) -> tuple[Tensor, ...]:
        reach, along = self.radius, 5 - self.axis
        padded = F.pad(x, (reach,) * 4)
        views = [
            padded.narrow(self.axis, reach + a, x.shape[self.axis]).narrow(along, reach + b, x.shape[along])
            for a, b in self.hoisted_taps
        ]
        return F.conv2d(torch.cat(views, 1), weight).split(1, self.axis)

    def forward(self, x: Tensor) -> Tensor:
        along, radius = 5 - self.axis, self.radius
        slices = list(x.split(1, self.axis))
        if self.hoisted_weight is None:
            hoisted, padded = None, {i: self.pad_ends(piece) for i, piece in enumerate(slices)}
        else:
            first = 0 if self.sign > 0 else len(slices) - 1
            hoisted, padded = self._hoisted(x, self.hoisted_weight), {first: self.pad_ends(slices[first])}
        outside = torch.zeros_like(next(iter(padded.values())))
        for i in self.visits(x):
            views = [
                padded.get(i + a, outside).narrow(along, radius + b, x.shape[along])
                for a, b in self.looped_taps
            ]
            message = F.conv2d(torch.cat(views, 1), self.weight)
            slices[i] = slices[i] + (message if hoisted is None else message.add_(hoisted[i])).relu_()
            padded[i] = self.pad_ends(slices[i])
        return torch.cat(slices, self.axis)


X_FORMS: dict[str, Callable[[Sweep], SliceLoop]] = {
    "hoisted": lambda sweep: GatheredLoop(sweep, hoist=True),
    "gathered": GatheredLoop,
    "dense": DenseLoop,
}


def slice_loops(layer: nn.Module, memory_format: torch.memory_format, x_form: str = "hoisted") -> nn.Module:
    """A copy of `SC`, `ESC` or `MSC` as loops, with its X sweeps in one of the `X_FORMS`."""
    sweeps = (sweep for sweep in layer.modules() if isinstance(sweep, Sweep))
    loops = nn.Sequential(*(LineLoop(s) if s.kernel == "line" else X_FORMS[x_form](s) for s in sweeps))
    return loops.to(memory_format=memory_format)  # type: ignore[call-overload]


class ShiftLoop(nn.Module):
    """A copy of `RESA` as a convolution for each step, of a map that is rolled or, as published, indexed."""

    def __init__(self, layer: RESA, rolled: bool = True) -> None:
        super().__init__()
        self.alpha, self.iterations, self.rolled = layer.alpha, layer.iterations, rolled
        self.convs = nn.ModuleList()
        for source, (axis, _) in SOURCES.items():
            self.convs.extend(_line_conv(weight, axis) for weight in getattr(layer, f"from_{source}"))

    def forward(self, x: Tensor) -> Tensor:
        steps = product(SOURCES.values(), range(self.iterations))
        for conv, ((axis, sign), i) in zip(self.convs, steps, strict=True):
            size = x.shape[axis]
            shift = sign * (size // 2 ** (self.iterations - i))
            if self.rolled:
                shifted = torch.cat(x.tensor_split([shift], axis)[::-1], axis)  # `roll` would lose the format
            else:
                index = (torch.arange(size, device=x.device) + shift) % size
                shifted = x[:, :, index] if axis == 2 else x[..., index]
            x = x.add(conv(shifted).relu_(), alpha=self.alpha)
        return x


def tversky_formula(logits: Tensor, target: Tensor, gamma: float = 1.0, modified: bool = False) -> Tensor:
    """`tversky_loss` with its default options, from the fewest sums. `target` is a mask or a class map."""
    if logits.shape[1] == 1:
        p, y = logits.float().sigmoid(), target.float()
    else:
        p = logits.softmax(1, dtype=torch.float32)
        y = (target[:, None] == torch.arange(p.shape[1], device=p.device)[:, None, None]).float()
    tp, predicted, labelled = (
        (p * y).sum((0, 2, 3)),
        (p * p if modified else p).sum((0, 2, 3)),
        y.sum((0, 2, 3)),
    )
    error = 0.1 * (predicted - tp) + 0.9 * (labelled - tp)
    return ((error / (tp + error + 1e-5)) ** gamma).mean()
