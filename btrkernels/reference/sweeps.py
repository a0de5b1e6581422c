"""The sweep's oracle."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import checks, stencil


def sweep(
    x: Tensor,
    weight: Tensor,
    direction: str,
    bias: Tensor | None = None,
    *,
    kernel: str = "line",
    wrap: bool = False,
    skip_last: bool = False,
) -> Tensor:
    """`btrkernels.sweep` as a Python loop over slices."""
    x, weight, bias = checks.sweep_operands(x, weight, bias, direction, kernel)
    vertical = direction in ("down", "up")
    if x.numel() == 0 or x.shape[2 if vertical else 3] <= 1 + skip_last:  # no message, so zero gradients
        return x + weight[:0].sum() + (0 if bias is None else bias[:0].sum())
    step = 1 if direction in ("down", "right") else -1
    offsets = stencil.offsets(direction, kernel, int(weight.shape[2]))
    r = max(max(abs(dy), abs(dx)) for dy, dx in offsets)

    axis = 2 if vertical else 3
    s = list(x.unbind(axis))  # slices of (N, C, length)

    def read(index: int, shift: int) -> Tensor:
        if not 0 <= index < len(s):
            return torch.zeros_like(s[0])
        if wrap:
            return s[index].roll(-shift, 2)
        return F.pad(s[index], (r, r)).narrow(2, r + shift, s[0].shape[2])

    visits = list(range(len(s)))[::step]
    for i in visits[1 : -1 if skip_last else None]:
        window = [read(i - step + dy, dx) if vertical else read(i - step + dx, dy) for dy, dx in offsets]
        message = F.conv1d(torch.stack(window, 2).flatten(1, 2), weight.flatten(1)[:, :, None], bias)
        s[i] = s[i] + F.relu(message)
    y = torch.stack(s, axis)
    return y.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2) if x.stride(1) == 1 else y.contiguous()
