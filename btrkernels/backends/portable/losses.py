"""The losses in PyTorch operators."""

import torch
from torch import Tensor

from ... import loss_checks
from ..base import Backend, accumulator_type
from ..loss_contract import LossTerms


class _Elements:
    """The loss's operands as dense tensors, zero where ignored. `q` is 1 − p without its rounding."""

    def __init__(self, input: Tensor, target: Tensor, terms: LossTerms) -> None:
        ignored = loss_checks.ignored_elements(target, terms.ignore_index, terms.activation)
        self.kept = ~ignored.expand_as(input)
        self.invalid = torch.stack(
            [
                bad.flatten(1).any(1)
                for bad in loss_checks.out_of_range(input, target, ignored, terms.activation)
            ]
        ).any(0)
        x = input.to(accumulator_type(input.dtype)).masked_fill(ignored, 0)
        classes = torch.arange(x.shape[1], device=x.device)[:, None]
        y = target if target.ndim == 3 else target[:, None].long() == classes
        self.y = y.to(x.dtype).masked_fill(ignored, 0)
        if terms.activation == "sigmoid":
            p, self.q = x.sigmoid(), x.neg().sigmoid()
        elif terms.activation == "softmax":
            p = x.softmax(1)
            self.top = x.argmax(1, keepdim=True)
            self.q = (1 - p).scatter(1, self.top, p.scatter(1, self.top, 0).sum(1, keepdim=True))
        else:
            p, self.q = x, 1 - x
        self.p = p.masked_fill(ignored, 0)


class PortableLosses(Backend):
    def tversky_sums(self, input: Tensor, target: Tensor, terms: LossTerms) -> Tensor:
        e = _Elements(input, target, terms)
        p, q, y = e.p, e.q, e.y
        if terms.modified:
            error = terms.alpha * p * p * (1 - y) + y * q * (terms.beta - terms.alpha + terms.alpha * q)
        else:
            error = terms.alpha * p * (1 - y) + terms.beta * y * q
        sums = torch.stack([(p * y).sum(2), error.sum(2), e.kept.sum(2, dtype=p.dtype)], 2)
        sums = sums.masked_fill(e.invalid[:, None, None], torch.nan)
        return sums if terms.per_image else sums.sum(0, keepdim=True)

    def tversky_gradient(self, input: Tensor, target: Tensor, grad_sums: Tensor, terms: LossTerms) -> Tensor:
        e = _Elements(input, target, terms)
        slope = terms.alpha * (2 * e.p if terms.modified else 1) - (terms.alpha + terms.beta) * e.y
        grad = grad_sums[:, :, :1] * e.y + grad_sums[:, :, 1:2] * slope
        if terms.activation == "sigmoid":
            grad = grad * e.p * e.q
        elif terms.activation == "softmax":
            grad = grad - grad.gather(1, e.top)  # changes nothing but the top class's cancellation
            grad = e.p * (grad - (e.p * grad).sum(1, keepdim=True))
        return torch.empty_like(input).copy_(torch.where(e.kept, grad, 0))
