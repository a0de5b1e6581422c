"""`max_gain`: scaling a sweep's weights down to a bound on their gain.

Weights that are being trained move a little at a time, so one step of the power iteration keeps up with them.
Any others get the whole search, once for each value that they take.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from .. import gain, torch_internals
from ..backends.base import accumulator_type, without_autocast
from ..gain import Peak
from ..stencil import make_stencil
from .library import define, is_plain_eager

_JUMP = 1.1  # a gain that rises by more within one step belongs to new weights

_checksums = WeakIdKeyDictionary()  # off the CPU: weight -> (its version and address, its checksum)
_scaled = WeakIdKeyDictionary()  # on the CPU: weight -> (what it was scaled for, the result)


def _widened(weights: Tensor) -> Tensor:
    dtype = accumulator_type(weights.dtype)
    return weights if weights.dtype == dtype else weights.to(dtype)


def _phases(weights: Tensor, directions: Sequence[str], kernel: str) -> Tensor:
    stencils = tuple(make_stencil(name, kernel, weights.shape[-1], False, False) for name in directions)
    return gain.phase_table(stencils, weights.dtype, weights.device)


def _checksum(weight: Tensor) -> bytes:
    """Reading one back would stall a GPU, so there it stands until torch counts a write to `weight`."""
    stamp = None if weight.is_cpu else (torch_internals.version(weight), weight.data_ptr())
    if stamp and (known := _checksums.get(weight)) and known[0] == stamp:
        return known[1]
    with without_autocast(weight.device):
        matrix = _widened(weight.detach()).flatten(1)
        sums = matrix.mv(gain.fixed_noise((matrix.shape[1],), matrix.dtype, matrix.device))
    checksum = sums.cpu().numpy().tobytes()
    if stamp:
        _checksums[weight] = stamp, checksum
    return checksum


def forget(weight: Tensor) -> None:
    _checksums.pop(weight, None)
    _scaled.pop(weight, None)


@lru_cache(maxsize=1024)
def _slot(*key: Any) -> list[tuple[float, Peak]]:
    return []


def _searched(weight: Tensor, direction: str, kernel: str, checksum: bytes) -> tuple[float, Peak]:
    slot = _slot(checksum, weight.shape, weight.device, direction, kernel)
    if not slot:
        with without_autocast(weight.device):
            weights = _widened(weight.detach())[None]
            _, peak = gain.search(weights, _phases(weights, [direction], kernel))
            slot.append((peak.gain.item(), peak))
    return slot[0]


def measure(weight: Tensor, direction: str, kernel: str) -> float:
    return _searched(weight, direction, kernel, _checksum(weight))[0]


def _peak(weight: Tensor, direction: str, kernel: str) -> tuple[Tensor, Tensor]:
    left, right, _ = _searched(weight, direction, kernel, _checksum(weight))[1]
    return left.clone(), right.clone()


def _track(
    weights: Tensor, vectors: Tensor, directions: str, kernel: str, restart: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The next vectors, and the peak."""
    phases = _phases(weights, directions.split(), kernel)
    with without_autocast(weights.device):
        step = gain.step(weights, vectors, phases)
        if weights.is_cpu:  # where looking stalls nothing
            restart = restart or bool(step.gains.max() > _JUMP * step.gains_before.max())
        vectors, peak = gain.search(weights, phases) if restart else (step.vectors, step.peak())
    return vectors, *peak


def _empty_peak(weights: Tensor) -> tuple[Tensor, Tensor]:
    sweeps, channels, _, taps = weights.shape
    return weights.new_empty(sweeps, 2, channels), weights.new_empty(sweeps, 2, channels * taps)


def _empty_step(weights: Tensor, vectors: Tensor, *_: Any) -> tuple[Tensor, ...]:
    return torch.empty_like(vectors), *_empty_peak(weights), weights.new_empty(weights.shape[0], 1, 1)


_peak_op = define("sweep_peak", _peak, lambda weight, *_: _empty_peak(_widened(weight)[None]))
_track_op = define("sweep_track_peak", _track, _empty_step)


def track(
    weights: Tensor, vectors: Sequence[Tensor], directions: Sequence[str], kernel: str, restart: bool
) -> Peak:
    """The peak of `weights`, (S, C, C, T), after one step from each sweep's `vectors`, which it updates."""
    with torch.no_grad():
        weights = _widened(weights)
        stacked = torch.stack(list(vectors)).to(weights.dtype)
        stacked, *peak = _track_op(weights, stacked, " ".join(directions), kernel, restart)
        for old, new in zip(vectors, stacked.unbind(), strict=True):
            old.copy_(new)
    return Peak(*peak)


class _Scale(torch.autograd.Function):
    """`matrices · min(1, max_gain / gain)`, in half the launches and passes that plain autograd takes."""

    @staticmethod
    def forward(
        ctx: Any, matrices: Tensor, left: Tensor, right: Tensor, gain: Tensor, max_gain: float
    ) -> Tensor:
        limited = gain.clamp(min=max_gain)
        scale = torch.div(max_gain, limited)
        scaled = matrices * scale
        ctx.save_for_backward(scaled, left * ((gain > max_gain) / limited), right, scale)
        return scaled

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        scaled, left_over_gain, right, scale = ctx.saved_tensors
        with without_autocast(grad.device):
            along = torch.stack([a.flatten().dot(b.flatten()) for a, b in zip(grad, scaled, strict=True)])
            result = (grad * scale).baddbmm_((left_over_gain * along[:, None, None]).mT, right, alpha=-1)
        return result, None, None, None, None


def scaled_to_peak(weights: Tensor, peak: Peak, max_gain: float) -> Tensor:
    """`weights`, (S, C, C, T), with each sweep's scaled down to `max_gain` if its peak is above that."""
    return _Scale.apply(_widened(weights).flatten(2), *peak, max_gain).view_as(weights).to(weights.dtype)


def scaled_by_constant(weight: Tensor, measured: float, max_gain: float) -> Tensor:
    return weight if measured <= max_gain else weight * (max_gain / measured)


def _without_gradient(weight: Tensor, direction: str, kernel: str, max_gain: float) -> Tensor:
    checksum = _checksum(weight)
    measured = _searched(weight, direction, kernel, checksum)[0]
    if measured <= max_gain or not weight.is_cpu:  # a CUDA graph must go on reading `weight` itself
        return scaled_by_constant(weight, measured, max_gain)
    key, (known, scaled) = (checksum, weight.dtype, measured, max_gain), _scaled.get(weight, (None, None))
    if known != key:
        with torch.inference_mode(False), torch.no_grad():
            scaled = scaled_by_constant(weight, measured, max_gain)
        _scaled[weight] = key, scaled
    return scaled


def bounded(weight: Tensor, direction: str, kernel: str, max_gain: float) -> Tensor:
    """One sweep's weight within the bound, as a function of that weight alone."""
    if is_plain_eager(weight) and not (weight.requires_grad and torch.is_grad_enabled()):
        return _without_gradient(weight, direction, kernel, max_gain)
    with torch.no_grad():
        left, right = _peak_op(weight, direction, kernel)
    left, right = left.detach(), right.detach()  # a TorchScript trace forgets `no_grad`
    with without_autocast(weight.device):  # in plain operators, which `torch.func` can transform
        wide = _widened(weight)
        excess = (right * (left @ wide.flatten(1))).sum() / max_gain
        return (wide / excess.clamp(min=1)).to(weight.dtype)
