"""The oracles: plain PyTorch and plain autograd, sharing no arithmetic with the fast paths."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch import distributed as dist

from . import checks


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
    r = weight.shape[2] // (2 if kernel == "line" else 4)
    span = range(-r, r + 1)
    if kernel == "line":
        offsets = [(0, d) if vertical else (d, 0) for d in span]
    else:
        offsets = [(d, d) for d in span] + [(d, -d) for d in span if d != 0]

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


def tversky_loss(
    input: Tensor,
    target: Tensor,
    *,
    alpha: float = 0.1,
    beta: float = 0.9,
    gamma: float = 1.0,
    modified: bool = False,
    activation: str = "auto",
    per_image: bool = False,
    smooth: float = 1e-5,
    ignore_index: int | None = None,
    include_background: bool = True,
    class_weight: checks.ClassWeight = None,
    process_group: "dist.ProcessGroup | None" = None,
) -> Tensor:
    """`btrkernels.tversky_loss` as its formula."""
    checks.check_loss_options(alpha, beta, gamma, modified, activation, smooth, ignore_index)
    x, target, activation = checks.loss_operands(input, target, activation, include_background)
    classes = x.shape[1]
    checks.check_class_weight(class_weight, include_background, classes)
    ignored = checks.ignored_elements(target, ignore_index, activation)
    if x.is_meta or checks.being_traced() or checks.under_transform():  # values cannot be read here
        bad_label, bad_input = checks.out_of_range(x, target, ignored, activation)
        x = x * torch.where(bad_label.any() | bad_input.any(), torch.nan, 1.0)
    else:
        checks.raise_if_out_of_range(x, target, ignore_index, activation)

    def pooled(local: Tensor) -> Tensor:
        if process_group is None:
            return local
        from torch.distributed.nn.functional import all_reduce

        return all_reduce(local, group=process_group)

    dtype = torch.promote_types(x.dtype, torch.float32)
    kept = ~ignored
    x = torch.where(kept, x.to(dtype), 0)
    p = x.sigmoid() if activation == "sigmoid" else x.softmax(1) if activation == "softmax" else x
    y = (
        target
        if target.ndim == 3
        else target[:, None].long() == torch.arange(classes, device=x.device)[:, None]
    )
    p, y = torch.where(kept, p, 0), torch.where(kept, y.to(dtype), 0)

    false_positive = (p * p if modified else p) - p * y
    false_negative = y - p * y
    sums = torch.stack([p * y, alpha * false_positive + beta * false_negative]).sum(3)
    tp, error = sums if per_image else pooled(sums.sum(1, keepdim=True))
    perfect = error <= 0
    error = torch.where(perfect, 1, error)
    losses = torch.where(perfect, 0, (error / (tp + error + smooth)) ** gamma)  # (images, classes)

    weights = torch.ones(classes) if class_weight is None else torch.as_tensor(class_weight, dtype=dtype)
    first = 0 if include_background else 1
    weights = weights.to(losses)[first:]
    total = (losses[:, first:] * weights / weights.sum()).sum()
    if not per_image:
        return total
    return pooled(total) / pooled(kept.flatten(1).any(1).sum().to(dtype)).clamp(min=1)
