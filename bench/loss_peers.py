"""What the losses race: each formula in its best PyTorch form, and the libraries."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

Loss = Callable[[Tensor, Tensor], Tensor]
SMOOTH = 1e-5


def _resized(logits: Tensor, target: Tensor) -> Tensor:
    """In float32, as under autocast: 16-bit sums overflow, and a 16-bit softmax is too coarse."""
    sides = target.shape[-(logits.ndim - 2) :]
    return (logits if logits.shape[2:] == sides else F.interpolate(logits, sides, mode="bilinear")).float()


def _dice(tp: Tensor, predicted: Tensor, labelled: Tensor) -> Tensor:
    return (1 - (tp + SMOOTH) / ((predicted + labelled) / 2 + SMOOTH)).mean()


def dice_ce_gathered(logits: Tensor, target: Tensor) -> Tensor:
    """One log-softmax, and no one-hot labels: the fastest eager form."""
    log_p = _resized(logits, target).log_softmax(1)
    log_true, labels = log_p.gather(1, target[:, None]).flatten(), target.flatten()
    # Row by row: one float32 sum of millions would lose its last digits, and on a GPU all its
    # atomic additions would meet at a few addresses.
    rows = labels.view(-1, target.shape[-1])
    zeros = log_p.new_zeros(len(rows), log_p.shape[1])
    tp = zeros.scatter_add(1, rows, log_true.exp().view_as(rows)).sum(0)
    labelled = zeros.scatter_add(1, rows, log_p.new_ones(()).expand_as(rows)).sum(0)
    return _dice(tp, log_p.exp().sum((0, *range(2, log_p.ndim))), labelled) - log_true.mean()


def dice_ce_one_hot(logits: Tensor, target: Tensor) -> Tensor:
    """All element-wise, which a compiler can fuse."""
    log_p = _resized(logits, target).log_softmax(1)
    classes = torch.arange(log_p.shape[1], device=log_p.device).view(-1, *[1] * (target.ndim - 1))
    p, y, axes = log_p.exp(), (target[:, None] == classes).float(), (0, *range(2, log_p.ndim))
    return _dice((p * y).sum(axes), p.sum(axes), y.sum(axes)) - (log_p * y).sum(1).mean()


def binary_with_cross_entropy(logits: Tensor, target: Tensor, modified: bool) -> Tensor:
    """MTL or else Dice, plus the binary cross-entropy."""
    x = _resized(logits, target)
    p = x.sigmoid()
    tp, labelled = (p * target).sum(), target.sum()
    if modified:
        error = 0.1 * ((p * p).sum() - tp) + 0.9 * (labelled - tp)
        overlap = error / (tp + error + SMOOTH)
    else:
        overlap = _dice(tp, p.sum(), labelled)
    return overlap + F.binary_cross_entropy_with_logits(x, target)


def monai_dice_ce(classes: int) -> Loss:
    from monai.losses import DiceCELoss

    many, smooth = classes > 1, 2 * SMOOTH
    loss = DiceCELoss(
        to_onehot_y=many, softmax=many, sigmoid=not many, batch=True, smooth_nr=smooth, smooth_dr=smooth
    )
    return lambda logits, target: loss(_resized(logits, target), target[:, None] if many else target)


def library_tversky(name: str, classes: int) -> Loss:
    if name == "MONAI":
        from monai.losses import TverskyLoss

        many = classes > 1
        loss = TverskyLoss(to_onehot_y=many, softmax=many, sigmoid=not many, alpha=0.1, beta=0.9, batch=True)
        # Its 16-bit sums overflow, so it gets float32, as under autocast.
        return lambda logits, target: loss(logits.float(), target[:, None] if many else target)
    if name == "smp":
        from segmentation_models_pytorch.losses import TverskyLoss as SmpLoss

        return SmpLoss("multiclass" if classes > 1 else "binary", alpha=0.1, beta=0.9)
    from kornia.losses import TverskyLoss as KorniaLoss

    return KorniaLoss(0.1, 0.9)
