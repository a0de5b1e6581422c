"""A sweep's gain: the most by which its causal taps can amplify a map, in the 2-norm.

Those taps are a convolution, so its norm is the largest singular value, over frequencies (a, b), of

    H(a, b) = Σ causal t  W_t · exp(i · (a · lag_t + b · shift_t))

(Sedghi, Gupta and Long, "The Singular Values of Convolutional Layers", 2019). The frequencies are cut into
cells. Each cell runs a power iteration on H, and at every step moves to its best frequency.

Shapes: S sweeps, F cells, K frequencies in a cell, C channels, T taps. An axis of 2 is (real, imaginary).
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .stencil import Stencil

_CELLS_PER_TAP = 2  # along each axis, for each unit that the taps span
# Along each axis, by the number of axes. They are odd, to hold the cell's centre.
_FREQUENCIES_PER_CELL = {1: 15, 2: 9}
_STEPS_FOR_ALL_CELLS, _FINALISTS, _STEPS_FOR_FINALISTS = 24, 4, 96
_PERTURBATION = 1e-4  # of the starting vectors, added at each step so that no component stays zero
_TINY = 1e-30


class Peak(NamedTuple):
    """Unit singular vectors at the best frequency. The gain is Σ right · (left @ weight), so its gradient by
    the weight is leftᵀ @ right."""

    left: Tensor  # (S, 2, C)
    right: Tensor  # (S, 2, C·T), with each tap's phase applied
    gain: Tensor  # (S, 1, 1)


class Step(NamedTuple):
    vectors: Tensor  # (S, F, 2, C): each cell's left singular vector
    right: Tensor  # (S, F, 2, C·T)
    gains: Tensor  # (S, F, 1, 1), each at most the true gain
    gains_before: Tensor  # the same, half a step earlier

    def peak(self) -> Peak:
        gain, best = self.gains.max(1, keepdim=True)
        return Peak(
            *(part.squeeze(1) for part in (_select(self.vectors, best), _select(self.right, best), gain))
        )


def _select(values: Tensor, cells: Tensor) -> Tensor:
    return values.gather(1, cells.expand(-1, -1, *values.shape[2:]))


@cache
def _angles(stencil: Stencil) -> np.ndarray:
    """(F, K, causal taps): the taps' phases at each frequency of each cell."""
    taps = np.array([stencil.taps[t] for t in stencil.causal])
    taps = taps - taps[0]  # a phase common to all taps changes no singular value
    spans = np.ptp(taps, axis=0)
    cells = np.maximum(_CELLS_PER_TAP * spans, 1)
    turn = int(cells.prod())

    # Real weights have the same singular values at opposite phases, and an X's cells come in equal pairs.
    centres = (np.indices(tuple(cells)).reshape(2, -1).T * cells[::-1]) @ taps.T  # in 1/turn of a turn
    distinct = sorted({min(tuple(centre % turn), tuple(-centre % turn)) for centre in centres})

    count = _FREQUENCIES_PER_CELL.get(int(np.count_nonzero(spans)), 1)
    points = np.where(spans, count, 1)
    within = (np.indices(tuple(points)).reshape(2, -1).T - points // 2) / (points * cells)
    return 2 * np.pi * (np.array(distinct)[:, None] / turn + within @ taps.T)


def cell_count(stencil: Stencil) -> int:
    return len(_angles(stencil))


# Never evicted, since a CUDA graph may read them.
@cache
def phase_table(stencils: tuple[Stencil, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """(S, F, K, 2, 2·T): multiplying each tap by its phase and summing, as a real matrix."""
    tables = []
    for stencil in stencils:
        angles = _angles(stencil)
        phases = np.zeros((*angles.shape[:2], len(stencil.taps)), complex)
        phases[..., stencil.causal] = np.exp(1j * angles)
        rows = [
            np.concatenate(parts, -1) for parts in ((phases.real, -phases.imag), (phases.imag, phases.real))
        ]
        tables.append(np.stack(rows, -2))
    return torch.from_numpy(np.stack(tables)).to(device, dtype)


@cache
def fixed_noise(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """The same on every run and rank, and drawn without touching torch's generator."""
    return torch.from_numpy(np.random.default_rng(0).standard_normal(shape) / shape[-1] ** 0.5).to(
        device, dtype
    )


def _length(vectors: Tensor) -> Tensor:
    return torch.linalg.vector_norm(vectors, dim=(2, 3), keepdim=True).clamp_min_(_TINY)


def step(weights: Tensor, vectors: Tensor, phases: Tensor) -> Step:
    """One step of every cell's power iteration. `weights` is (S, C, C, T). `vectors` may be zero."""
    sweeps, channels, _, taps = weights.shape
    cells, frequencies = phases.shape[1:3]
    matrix = weights.flatten(2)
    noise = fixed_noise(tuple(vectors.shape[1:]), vectors.dtype, vectors.device)
    by_tap = (vectors.add(noise, alpha=_PERTURBATION).flatten(1, 2) @ matrix).view(
        sweeps, cells, 2, channels, taps
    )
    by_tap = by_tap.mT.reshape(sweeps, cells, 2 * taps, channels)

    # ‖Hᴴ u‖² at each of the cell's frequencies, from the taps' inner products.
    rows = phases.flatten(2, 3)
    energies = (rows @ (by_tap @ by_tap.mT)).mul_(rows).view(sweeps, cells, frequencies, -1).sum(3)
    best = energies.argmax(2)[..., None, None, None].expand(-1, -1, 1, 2, 2 * taps)
    phase = phases.gather(2, best).squeeze(2)

    right = phase @ by_tap
    gains_before = _length(right)
    right = (phase.mT @ right.div_(gains_before)).view(sweeps, cells, 2, taps, channels).mT.flatten(3)
    left = (right.flatten(1, 2) @ matrix.mT).view_as(vectors)
    gains = _length(left)
    return Step(left.div_(gains), right, gains, gains_before)


def search(weights: Tensor, phases: Tensor) -> tuple[Tensor, Peak]:
    """Iterate from fixed vectors, so that the result depends on the weights alone. Returns all the cells'
    vectors and the peak."""
    vectors = weights.new_zeros(*phases.shape[:2], 2, weights.shape[1])
    for _ in range(_STEPS_FOR_ALL_CELLS):
        vectors, _, gains, _ = step(weights, vectors, phases)

    finalists = gains.topk(min(_FINALISTS, gains.shape[1]), dim=1).indices
    finalist_vectors, phases = _select(vectors, finalists), _select(phases, finalists[..., None])
    for _ in range(_STEPS_FOR_FINALISTS):
        last = step(weights, finalist_vectors, phases)
        finalist_vectors = last.vectors
    return vectors.scatter(1, finalists.expand_as(finalist_vectors), finalist_vectors), last.peak()
