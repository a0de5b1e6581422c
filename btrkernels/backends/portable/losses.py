"""The losses in PyTorch operators. `loss_contract.py` has the formulas."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from ... import loss_checks
from ...loss_options import LossOptions
from ..base import Backend, accumulator_type
from ..loss_contract import SUMS, empty_per_class
from .upsampling import Stretch

BAND_ELEMENTS = 1 << 20  # upsampled at a time, or a sixteenth of all if that is more
MOST_BANDS = 16


class _Elements:
    """The operands as (N, K, pixels). `q` is 1 − p without its rounding."""

    def __init__(self, x: Tensor, target: Tensor, input_type: torch.dtype, options: LossOptions) -> None:
        x, target, self.options = x.flatten(2), target.flatten(2), options
        ignored = loss_checks.ignored_elements(x, target, options)
        self.kept = ~ignored.expand_as(x)
        self.invalid = loss_checks.bad_labels(x, target, ignored).flatten(1).any(1)
        if loss_checks.is_class_map(x, target):
            target = target.float() == torch.arange(x.shape[1], device=x.device)[:, None]
        self.x = x = x.to(accumulator_type(x.dtype)).masked_fill(ignored, 0)
        self.y = target.to(x.dtype).clamp(0, 1)
        if options.activation == "sigmoid":
            self.p, self.q = x.sigmoid(), x.neg().sigmoid()
        elif options.activation == "softmax":
            self.p, self.top = x.softmax(1), x.argmax(1, keepdim=True)
            self.q = (1 - self.p).scatter(1, self.top, self._sum_without_top(self.p))
        else:
            self.invalid |= loss_checks.bad_probabilities(x, input_type, ignored).flatten(1).any(1)
            self.p = x.clamp(0, 1)
            self.q = 1 - self.p

    def _sum_without_top(self, values: Tensor) -> Tensor:
        return values.scatter(1, self.top, 0).sum(1, keepdim=True)

    def _costs(self) -> tuple[Tensor | float, Tensor | float]:
        """Of a unit of false positive, and of false negative."""
        alpha, beta = self.options.alpha, self.options.beta
        return (alpha * self.p, beta - alpha + alpha * self.q) if self.options.modified else (alpha, beta)

    def _excess(self) -> Tensor:
        """p − y, exact near either end."""
        return torch.where(self.y > 0.5, (1 - self.y) - self.q, self.p - self.y)

    def _overlap(self) -> tuple[Tensor, Tensor]:
        p, q, y, (a, b) = self.p, self.q, self.y, self._costs()
        if self.options.soft_labels:
            excess = self._excess()
            return torch.minimum(p, y), excess.relu() * a + excess.neg().relu() * b
        return p * y, (1 - y) * p * a + y * q * b

    def _overlap_slope(self, by_tp: Tensor, by_error: Tensor) -> Tensor:
        """The derivative by `p`."""
        (a, b), excess = self._costs(), self._excess()
        tp_slope = (1 - excess.sign()) / 2 if self.options.soft_labels else self.y
        error_slope = (1 - tp_slope) * a - tp_slope * b
        if self.options.modified:
            error_slope = error_slope + self.options.alpha * excess
        return by_tp * tp_slope + by_error * error_slope

    def _entropies(self) -> tuple[Tensor, Tensor, Tensor]:
        """−y·log p, −(1 − y)·log q, and 1 − the true class's probability."""
        x, p, q, y = self.x, self.p, self.q, self.y
        if self.options.activation == "softmax":
            surprise = x.gather(1, self.top) - x - torch.log1p(-q.gather(1, self.top))
            return torch.where(y > 0, y * surprise, 0), torch.zeros_like(y), q
        positive = torch.where(y > 0, -y * F.logsigmoid(x), 0)
        return positive, torch.where(y < 1, (y - 1) * F.logsigmoid(-x), 0), y * q + (1 - y) * p

    def _entropy_gradient(self, by_positive: Tensor, by_negative: Tensor) -> Tensor:
        p, q, y, focal = self.p, self.q, self.y, self.options.focal
        factor: Tensor | float = 1.0
        by_miss: Tensor | float = 0.0
        if focal:
            positive, negative, miss = self._entropies()
            factor, entropy = miss**focal, by_positive * positive + by_negative * negative
            by_miss = torch.where(miss > torch.finfo(miss.dtype).tiny, focal * factor * (entropy / miss), 0)
        if self.options.activation == "sigmoid":
            return factor * (by_negative * (1 - y) * p - by_positive * y * q) + by_miss * (1 - 2 * y) * p * q
        log_slope = factor * by_positive * y + by_miss * p  # the derivative by −log p
        others = (log_slope.sum(1, keepdim=True) - log_slope).scatter(
            1, self.top, self._sum_without_top(log_slope)
        )
        return p * others - q * log_slope

    def sums(self) -> Tensor:
        """(N, K, SUMS)"""
        terms = list(self._overlap())
        if self.options.cross_entropy:
            positive, negative, miss = self._entropies()
            factor = miss**self.options.focal
            terms += [factor * positive, factor * negative, self.y]
        sums = torch.stack([torch.where(self.kept, term, 0).sum(2) for term in terms], 2)
        count = self.kept.sum(2, dtype=sums.dtype).masked_fill(self.invalid[:, None], torch.nan)
        return torch.cat([F.pad(sums, (0, SUMS - 1 - len(terms))), count[..., None]], 2)

    def gradient(self, slopes: Tensor) -> Tensor:
        by_tp, by_error, by_positive, by_negative = slopes.split(1, 2)
        grad = self._overlap_slope(by_tp, by_error)
        if self.options.activation == "sigmoid":
            grad = grad * self.p * self.q
        elif self.options.activation == "softmax":
            grad = grad - grad.gather(1, self.top)  # changes nothing but the top class's cancellation
            grad = self.p * (grad - (self.p * grad).sum(1, keepdim=True))
        if self.options.cross_entropy:
            grad = grad + self._entropy_gradient(by_positive, by_negative)
        return torch.where(self.kept, grad, 0)


def _bands(
    input: Tensor, target: Tensor, options: LossOptions
) -> Iterator[tuple[_Elements, Stretch, Stretch]]:
    """The upsampled elements, some rows at a time, and how their rows and columns were interpolated."""
    height, width = target.shape[2:]
    rows_at_once = max(BAND_ELEMENTS // (input.shape[0] * input.shape[1] * width), -(-height // MOST_BANDS))
    columns = Stretch(input, 3, width, options.align_corners, 0, width)
    for begin in range(0, height, rows_at_once):
        end = min(begin + rows_at_once, height)
        rows = Stretch(input, 2, height, options.align_corners, begin, end)
        x = columns.interpolate(rows.interpolate(input))
        yield _Elements(x, target[:, :, begin:end], input.dtype, options), rows, columns


class PortableLosses(Backend):
    def tversky_sums(self, input: Tensor, target: Tensor, options: LossOptions) -> Tensor:
        if options.upsample:
            sums = torch.stack([elements.sums() for elements, _, _ in _bands(input, target, options)]).sum(0)
        else:
            sums = _Elements(input, target, input.dtype, options).sums()
        return empty_per_class(input, options, SUMS).copy_(sums if options.per_image else sums.sum(0))

    def tversky_gradient(
        self, input: Tensor, target: Tensor, slopes: Tensor, upstream: Tensor, options: LossOptions
    ) -> Tensor:
        slopes = slopes * upstream
        if not options.upsample:
            grad = _Elements(input, target, input.dtype, options).gradient(slopes)
            return torch.empty_like(input).copy_(grad.reshape(input.shape))
        grad = torch.zeros_like(input, dtype=slopes.dtype)
        for elements, rows, columns in _bands(input, target, options):
            band = rows.fold(columns.fold(elements.gradient(slopes).unflatten(2, (-1, target.shape[3]))))
            grad.narrow(2, rows.first_source, rows.sources).add_(band)
        return grad.to(input.dtype)
