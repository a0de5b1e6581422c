"""A sweep as one ONNX `Scan` or `Loop` of standard operators, whose size does not depend on the map's."""

import warnings
from collections.abc import Callable
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from . import checks, torch_internals
from .stencil import make_stencil


def _step(
    past: Tensor, here: Tensor, unvisited: Tensor, reads: Tensor, matrix: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor]:
    """Update the slice `here`, (N, length, C). Returns the `past` slices moved on by one, and the result."""
    pixels = torch.cat([past.flatten(1, 2), unvisited], 1)
    windows = pixels.index_select(1, reads).reshape(here.shape[0], here.shape[1], matrix.shape[0])
    y = here + torch.relu(windows @ matrix + bias)
    return torch.cat([past, y.unsqueeze(1)], 1)[:, 1:], y


def _loop(
    past: Tensor, here: Tensor, unvisited: Tensor, reads: Tensor, matrix: Tensor, bias: Tensor
) -> Tensor:
    """`_step` along the first axis of `here` and `unvisited`, for the TorchScript exporter."""
    slices = []
    for index in range(here.shape[0]):
        past, y = _step(past, here[index], unvisited[index], reads, matrix, bias)
        slices.append(y)
    return torch.stack(slices)


@cache
def _scripted_loop() -> Callable[..., Tensor]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # TorchScript is deprecated, as its exporter has already said
        return torch.jit.script(_loop)


def _scan(past: Tensor, here: Tensor, unvisited: Tensor, *fixed: Tensor) -> Tensor:
    """`_loop` for the exporter that is built on `torch.export`."""

    def dense(past: Tensor) -> Tensor:  # the carry must keep its strides, even along an axis of size 1
        return past.clone(memory_format=torch.contiguous_format)

    def step(*operands: Tensor) -> tuple[Tensor, Tensor]:
        past, y = _step(*operands)
        return dense(past), y

    return torch_internals.scan(step, [dense(past)], [here, unvisited], fixed)[1]


def sweep(
    x: Tensor, weight: Tensor, direction: str, bias: Tensor | None, kernel: str, wrap: bool, skip_last: bool
) -> Tensor:
    """`btrkernels.sweep` while one of the two ONNX exporters traces it."""
    x, weight, bias = checks.sweep_operands(x, weight, bias, direction, kernel)
    stencil = make_stencil(direction, kernel, int(weight.shape[2]), bool(wrap), bool(skip_last))
    slices = stencil.by_slice(x.detach()).transpose(0, 1)  # (slices, N, length, C)
    slices = slices.flip(0) if stencil.reverse else slices
    count, length = slices.shape[0], slices.shape[2]
    lags, shifts = zip(*stencil.taps, strict=True)
    behind, ahead = max(lags), 1 - min(lags)  # how many slices of the output, and of the input, a step reads

    # A step gathers its taps from those slices laid end to end, with one pixel of zeros after them.
    along = torch.arange(length, device=x.device)[:, None] + torch.tensor(shifts, device=x.device)
    rows = torch.tensor([behind - lag for lag in lags], device=x.device)
    reads = rows * length + along % torch.full_like(along, length)
    if not wrap:
        reads = reads.masked_fill((along < 0) | (along >= length), (behind + ahead) * length)

    # The loop starts at slice 1 and runs one slice past the end, so that it is never empty.
    padded = F.pad(slices, (0, 0, 0, 0, 0, 0, 0, max(ahead, 1)))
    following = [padded[1 + offset : 1 + offset + count] for offset in range(max(ahead, 1))]
    unvisited = torch.cat([*following[:ahead], torch.zeros_like(slices[:, :, :1])], 2)
    past = F.pad(slices[0].unsqueeze(1), (0, 0, 0, 0, behind - 1, 0))
    matrix = weight.detach().permute(2, 1, 0).flatten(0, 1)
    bias = weight.new_zeros(weight.shape[0]) if bias is None else bias.detach()

    loop = _scripted_loop() if torch.jit.is_tracing() else _scan
    updated = loop(past, following[0], unvisited, reads.flatten(), matrix, bias)
    # Below opset 13, the TorchScript exporter infers a wrong shape for a loop's output, and folds it in.
    y = torch.cat([slices[:1], updated.reshape(slices.shape)])[:count]
    if skip_last:
        y = torch.cat([y[:-1], slices[-1:]])
    y = y.flip(0) if stencil.reverse else y
    return y.permute(1, 3, 0, 2) if stencil.axis == 2 else y.permute(1, 3, 2, 0)
