"""A sweep as one ONNX `Scan` or `Loop` of standard operators, whose size does not depend on the map's.

Both loops start at slice 1 and run one slice past the end, so that they are never empty.
"""

import warnings
from collections.abc import Callable
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from . import checks, torch_internals
from .stencil import Stencil, make_stencil


def _convolving_step(
    radius: int, previous: Tensor, here: Tensor, weight: Tensor, bias: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Update the slice `here`, (N, C, 1, length), with a line kernel. Returns the result twice."""
    message = F.conv2d(previous, weight, padding=[0, radius])
    if bias is not None:
        message = message + bias
    y = here + torch.relu(message)
    return y, y


def _convolving_loop(
    radius: int, previous: Tensor, here: Tensor, weight: Tensor, bias: Tensor | None = None
) -> Tensor:
    slices = []
    for index in range(here.shape[0]):
        previous, y = _convolving_step(radius, previous, here[index], weight.unsqueeze(2), bias)
        slices.append(y)
    return torch.stack(slices)


def _gathering_step(
    past: Tensor, here: Tensor, unvisited: Tensor, reads: Tensor, matrix: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor]:
    """Update the slice `here`, (N, length, C). Returns the `past` slices moved on by one, and the result."""
    pixels = torch.cat([past.flatten(1, 2), unvisited], 1)
    windows = pixels.index_select(1, reads).reshape(here.shape[0], here.shape[1], matrix.shape[0])
    y = here + torch.relu(windows @ matrix + bias)
    return torch.cat([past, y.unsqueeze(1)], 1)[:, 1:], y


def _gathering_loop(
    past: Tensor, here: Tensor, unvisited: Tensor, reads: Tensor, matrix: Tensor, bias: Tensor
) -> Tensor:
    slices = []
    for index in range(here.shape[0]):
        past, y = _gathering_step(past, here[index], unvisited[index], reads, matrix, bias)
        slices.append(y)
    return torch.stack(slices)


@cache
def _scripted(loop: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A loop for the TorchScript exporter."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # TorchScript is deprecated, as its exporter has already said
        return torch.jit.script(loop)


def _scan(
    step: Callable[..., tuple[Tensor, Tensor]], carry: Tensor, inputs: list[Tensor], *fixed: Tensor
) -> Tensor:
    """`step` along the first axis of `inputs`, for the exporter that is built on `torch.export`."""

    def dense(carry: Tensor) -> Tensor:  # it must keep its strides, even along an axis of size 1
        return carry.clone(memory_format=torch.contiguous_format)

    def dense_step(*operands: Tensor) -> tuple[Tensor, Tensor]:
        carry, y = step(*operands)
        return dense(carry), y

    return torch_internals.scan(dense_step, [dense(carry)], inputs, fixed)[1]


def _convolved(slices: Tensor, weight: Tensor, bias: Tensor | None, stencil: Stencil) -> Tensor:
    """The updated slices of (slices, N, C, 1, length), for a line kernel with padding of zeros.

    onnxruntime's fast, blocked convolution needs constants of the loop's own body. So the weights get their
    last shape inside it, by an operator that each exporter leaves there and onnxruntime then folds. The bias
    is added apart, since the exporter lifts so small a constant out.
    """
    radius, following = len(stencil.taps) // 2, torch.cat([slices[1:], slices[:1]])
    offset = () if bias is None else (bias[:, None, None],)
    if torch.jit.is_tracing():
        return _scripted(_convolving_loop)(radius, slices[0], following, weight, *offset)

    def step(previous: Tensor, here: Tensor, weight: Tensor, *offset: Tensor) -> tuple[Tensor, Tensor]:
        return _convolving_step(radius, previous, here, weight.transpose(1, 2), *offset)

    return _scan(step, slices[0], [following], weight[:, None], *offset)


def _gathered(slices: Tensor, weight: Tensor, bias: Tensor | None, stencil: Stencil) -> Tensor:
    """The updated slices of (slices, N, length, C), for any stencil."""
    count, length, device = slices.shape[0], slices.shape[2], slices.device
    lags, shifts = zip(*stencil.taps, strict=True)
    behind, ahead = max(lags), 1 - min(lags)  # how many slices of the output, and of the input, a step reads

    # A step gathers its taps from those slices laid end to end, with one pixel of zeros after them.
    along = torch.arange(length, device=device)[:, None] + torch.tensor(shifts, device=device)
    rows = torch.tensor([behind - lag for lag in lags], device=device)
    reads = rows * length + along % torch.full_like(along, length)
    if not stencil.wrap:
        reads = reads.masked_fill((along < 0) | (along >= length), (behind + ahead) * length)

    padded = F.pad(slices, (0, 0, 0, 0, 0, 0, 0, max(ahead, 1)))
    following = [padded[1 + offset : 1 + offset + count] for offset in range(max(ahead, 1))]
    unvisited = torch.cat([*following[:ahead], torch.zeros_like(slices[:, :, :1])], 2)
    past = F.pad(slices[0].unsqueeze(1), (0, 0, 0, 0, behind - 1, 0))
    bias = weight.new_zeros(weight.shape[0]) if bias is None else bias
    fixed = reads.flatten(), weight.permute(2, 1, 0).flatten(0, 1), bias
    if torch.jit.is_tracing():
        return _scripted(_gathering_loop)(past, following[0], unvisited, *fixed)
    return _scan(_gathering_step, past, [following[0], unvisited], *fixed)


def sweep(
    x: Tensor, weight: Tensor, direction: str, bias: Tensor | None, kernel: str, wrap: bool, skip_last: bool
) -> Tensor:
    """`btrkernels.sweep` while one of the two ONNX exporters traces it."""
    x, weight, bias = checks.sweep_operands(x, weight, bias, direction, kernel)
    stencil = make_stencil(direction, kernel, int(weight.shape[2]), bool(wrap), bool(skip_last))
    weight, bias = weight.detach(), None if bias is None else bias.detach()
    convolves, across, along = kernel == "line" and not wrap, stencil.axis, 5 - stencil.axis
    order = (across, 0, 1, along) if convolves else (across, 0, along, 1)
    slices = x.detach().permute(order)
    slices = slices.flip(0) if stencil.reverse else slices
    if convolves:
        updated = _convolved(slices.unsqueeze(3), weight, bias, stencil)
    else:
        updated = _gathered(slices, weight, bias, stencil)
    # Below opset 13, the TorchScript exporter infers a wrong shape for a loop's output, and folds it in.
    y = torch.cat([slices[:1], updated.reshape(slices.shape)])[: slices.shape[0]]
    if skip_last:
        y = torch.cat([y[:-1], slices[-1:]])
    y = y.flip(0) if stencil.reverse else y
    return y.permute([order.index(axis) for axis in range(4)])
