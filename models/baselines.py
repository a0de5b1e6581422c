"""The layers and losses as PyTorch users write them today, for the demo and the benchmarks to race."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from btrkernels import Sweep
from btrkernels.stencil import DIRECTIONS, KERNELS


class SliceLoop(nn.Module):
    """A copy of one `Sweep`, without bias, wrap or `skip_last`, as a Python loop over a list of slices.

    An X kernel is one product on its gathered taps, or with `dense` a square convolution masked to the X.
    """

    def __init__(self, sweep: Sweep, dense: bool = False) -> None:
        super().__init__()
        self.axis, self.sign = DIRECTIONS[sweep.direction]
        self.radius = radius = sweep.kernel_size // 2
        self.form = "line" if sweep.kernel == "line" else "dense" if dense else "gathered"
        self.offsets = KERNELS[sweep.kernel].offsets(radius, self.axis == 2)
        self.padding = (0, radius) if self.axis == 2 else (radius, 0)
        weight = sweep.weight.detach().clone()
        if self.form == "line":
            weight = weight.unsqueeze(self.axis)
        elif self.form == "gathered":
            weight = weight.transpose(1, 2).flatten(1)[:, :, None, None]
        else:
            square = weight.new_zeros(*weight.shape[:2], sweep.kernel_size, sweep.kernel_size)
            rows, columns = (torch.tensor(self.offsets) + radius).T
            square[:, :, rows, columns] = weight
            weight = square
        self.weight = nn.Parameter(weight.contiguous())

    def forward(self, x: Tensor) -> Tensor:
        slices = list(x.split(1, self.axis))
        visits = range(len(slices))[:: self.sign][1:]
        if self.form == "line":
            for i in visits:
                slices[i] = (
                    slices[i] + F.conv2d(slices[i - self.sign], self.weight, padding=self.padding).relu_()
                )
            return torch.cat(slices, self.axis)

        along, length, radius = 5 - self.axis, x.shape[5 - self.axis], self.radius
        ends = (radius, radius, 0, 0) if self.axis == 2 else (0, 0, radius, radius)
        padded = [F.pad(piece, ends) for piece in slices]
        margin = [torch.zeros_like(padded[0])] * radius
        padded = margin + padded + margin
        taps = [(dy, dx) if self.axis == 2 else (dx, dy) for dy, dx in self.offsets]
        for i in visits:
            window = padded[i - self.sign : i - self.sign + 2 * radius + 1]
            if self.form == "dense":
                read = torch.cat(window, self.axis)
            else:
                read = torch.cat([window[radius + a].narrow(along, radius + b, length) for a, b in taps], 1)
            slices[i] = slices[i] + F.conv2d(read, self.weight).relu_()
            padded[i + radius] = F.pad(slices[i], ends)
        return torch.cat(slices, self.axis)


def slice_loops(layer: nn.Module, memory_format: torch.memory_format, dense: bool = False) -> nn.Sequential:
    """A copy of `SC`, `ESC` or `MSC` as loops."""
    loops = nn.Sequential(*(SliceLoop(sweep, dense) for sweep in layer.modules() if isinstance(sweep, Sweep)))
    return loops.to(memory_format=memory_format)  # type: ignore[call-overload]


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
