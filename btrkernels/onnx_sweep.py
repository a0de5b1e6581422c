"""A sweep as one ONNX `Scan` or `Loop` of standard operators, whose size does not depend on the map's."""

import warnings
from collections.abc import Callable
from functools import cache, partial

import torch
import torch.nn.functional as F
from torch import Tensor

from . import checks
from .stencil import make_stencil


def _step(
    band: Tensor, incoming: Tensor, updated: Tensor, reads: Tensor, matrix: Tensor, bias: Tensor, centre: int
) -> tuple[Tensor, Tensor]:
    """Move the (N, slices, length, C) band on by one slice and update its centre, which is also returned."""
    band = torch.cat([band[:, 1:], incoming.unsqueeze(1)], 1)
    here = band[:, centre]
    pixels = torch.cat([band.flatten(1, 2), torch.zeros_like(here[:, :1])], 1)
    windows = pixels.index_select(1, reads).reshape(here.shape[0], here.shape[1], matrix.shape[0])
    y = here + torch.where(updated, torch.relu(windows @ matrix + bias), 0.0)
    return torch.cat([band[:, :centre], y.unsqueeze(1), band[:, centre + 1 :]], 1), y


def _loop(
    band: Tensor, incoming: Tensor, updated: Tensor, reads: Tensor, matrix: Tensor, bias: Tensor, centre: int
) -> Tensor:
    slices = []
    for index in range(incoming.shape[0]):
        band, y = _step(band, incoming[index], updated[index], reads, matrix, bias, centre)
        slices.append(y)
    return torch.stack(slices)


@cache
def _scripted_loop() -> Callable[..., Tensor]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # TorchScript is deprecated, as its exporter has already said
        return torch.jit.script(_loop)


def _scan(
    band: Tensor, incoming: Tensor, updated: Tensor, reads: Tensor, matrix: Tensor, bias: Tensor, centre: int
) -> Tensor:
    """`_loop` for the exporter that is built on `torch.export`."""
    from torch._higher_order_ops.scan import scan_op  # `scan` itself would start the compiler

    def dense(band: Tensor) -> Tensor:  # the carry must keep its strides, even along an axis of size 1
        return band.clone(memory_format=torch.contiguous_format)

    def step(*operands: Tensor) -> tuple[Tensor, Tensor]:
        band, y = partial(_step, centre=centre)(*operands)
        return dense(band), y

    return scan_op(step, [dense(band)], [incoming, updated], (reads, matrix, bias))[1]


def sweep(
    x: Tensor, weight: Tensor, direction: str, bias: Tensor | None, kernel: str, wrap: bool, skip_last: bool
) -> Tensor:
    """`btrkernels.sweep` while one of the two ONNX exporters traces it."""
    x, weight, bias = checks.sweep_operands(x, weight, bias, direction, kernel)
    stencil = make_stencil(direction, kernel, int(weight.shape[2]), bool(wrap), bool(skip_last))
    slices = stencil.by_slice(x.detach())
    slices = slices.flip(1) if stencil.reverse else slices
    count, length = slices.shape[1:3]
    lags, shifts = zip(*stencil.taps, strict=True)
    behind, ahead = max(lags), max(-min(lags), 0)

    # Where each position's taps lie in the flattened band. One pixel of zeros follows its end.
    along = torch.arange(length, device=x.device)[:, None] + torch.tensor(shifts, device=x.device)
    rows = torch.tensor([behind - lag for lag in lags], device=x.device)
    reads = rows * length + along % torch.full_like(along, length)
    if not wrap:
        reads = reads.masked_fill((along < 0) | (along >= length), (behind + 1 + ahead) * length)

    padded = F.pad(slices, (0, 0, 0, 0, behind + 1, ahead))
    band, incoming = padded[:, : behind + 1 + ahead], padded[:, behind + 1 + ahead :].transpose(0, 1)
    order = torch.arange(count, device=x.device)
    updated = (order > 0) & (order < count - int(skip_last))
    bias = weight.new_zeros(weight.shape[0]) if bias is None else bias.detach()
    fixed = reads.flatten(), weight.detach().permute(2, 1, 0).flatten(0, 1), bias

    loop = _scripted_loop() if torch.jit.is_tracing() else _scan
    y = loop(band, incoming, updated, *fixed, behind)
    y = y.flip(0) if stencil.reverse else y
    return y.permute(1, 3, 0, 2) if stencil.axis == 2 else y.permute(1, 3, 2, 0)
