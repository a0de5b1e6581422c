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

# weight -> (its version and address, its checksum)
_checksums = WeakIdKeyDictionary()


def _widened(weights: Tensor) -> Tensor:
    return weights.to(accumulator_type(weights.dtype))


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


def forget_checksum(weight: Tensor) -> None:
    _checksums.pop(weight, None)


@lru_cache(maxsize=1024)
def _slot(*key: Any) -> list[tuple[float, Peak]]:
    return []


def _searched(weight: Tensor, direction: str, kernel: str) -> tuple[float, Peak]:
    slot = _slot(_checksum(weight), weight.shape, weight.device, direction, kernel)
    if not slot:
        with without_autocast(weight.device):
            weights = _widened(weight.detach())[None]
            _, peak = gain.search(weights, _phases(weights, [direction], kernel))
            slot.append((peak.gain(weights).item(), peak))
    return slot[0]


def measure(weight: Tensor, direction: str, kernel: str) -> float:
    return _searched(weight, direction, kernel)[0]


def _peak(weight: Tensor, direction: str, kernel: str) -> tuple[Tensor, Tensor]:
    left, right = _searched(weight, direction, kernel)[1]
    return left.clone(), right.clone()


def _track(
    weights: Tensor, vectors: Tensor, directions: str, kernel: str, restart: bool
) -> tuple[Tensor, Tensor, Tensor]:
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


_peak_op = define("sweep_peak", _peak, lambda weight, *_: _empty_peak(_widened(weight)[None]))
_track_op = define(
    "sweep_track_peak",
    _track,
    lambda weights, vectors, *_: (torch.empty_like(vectors), *_empty_peak(weights)),
)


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


def scaled(weights: Tensor, peak: Peak, max_gain: float) -> Tensor:
    """`weights`, (S, C, C, T), with each sweep's times min(1, max_gain / gain)."""
    with without_autocast(weights.device):
        wide = _widened(weights)
        excess = (peak.gain(wide) / max_gain).clamp(min=1)
        return (wide * excess.reciprocal()[:, None, None, None]).to(weights.dtype)


def scaled_by_constant(weight: Tensor, measured: float, max_gain: float) -> Tensor:
    return weight if measured <= max_gain else weight * (max_gain / measured)


def bounded(weight: Tensor, direction: str, kernel: str, max_gain: float) -> Tensor:
    """One sweep's weight within the bound, as a function of that weight alone."""
    if is_plain_eager(weight) and not (weight.requires_grad and torch.is_grad_enabled()):
        return scaled_by_constant(weight, measure(weight, direction, kernel), max_gain)
    with torch.no_grad():
        peak = Peak(*_peak_op(weight, direction, kernel))
    return scaled(weight[None], peak, max_gain)[0]
