"""The losses' oracle."""

import torch
from torch import Tensor
from torch import distributed as dist

from .. import checks, loss_checks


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
    class_weight: loss_checks.ClassWeight = None,
    process_group: "dist.ProcessGroup | None" = None,
) -> Tensor:
    """`btrkernels.tversky_loss` as its formula."""
    loss_checks.check_loss_options(alpha, beta, gamma, modified, activation, smooth, ignore_index)
    x, target, activation = loss_checks.loss_operands(input, target, activation, include_background)
    classes = x.shape[1]
    loss_checks.check_class_weight(class_weight, include_background, classes)
    ignored = loss_checks.ignored_elements(target, ignore_index, activation)
    if x.is_meta or checks.being_traced() or checks.under_transform():  # values cannot be read here
        bad_label, bad_input = loss_checks.out_of_range(x, target, ignored, activation)
        x = x * torch.where(bad_label.any() | bad_input.any(), torch.nan, 1.0)
    else:
        loss_checks.raise_if_out_of_range(x, target, ignore_index, activation)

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
