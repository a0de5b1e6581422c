"""The fused layers and loss beside their plain PyTorch forms, on this machine."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .. import MSC, SC, ModifiedTverskyLoss
from .baselines import slice_loops, tversky_formula

_ROUNDS = 5


class Result(NamedTuple):
    name: str
    plain_seconds: float
    fused_seconds: float
    error: float  # between their outputs, relative


def _device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def machine() -> str:
    return torch.cuda.get_device_name() if _device() == "cuda" else f"{torch.get_num_threads()} CPU threads"


def _step(function: Callable[[Tensor], Tensor], x: Tensor) -> tuple[Tensor, float]:
    weights = list(function.parameters()) if isinstance(function, nn.Module) else []
    start = time.perf_counter()
    y = function(x)
    gradients = torch.autograd.grad(y, [x, *weights], y.detach())
    gradients[0][0, 0, 0, 0].item()  # waits for a GPU
    return y.detach(), time.perf_counter() - start


def _race(
    name: str, plain: Callable[[Tensor], Tensor], fused: Callable[[Tensor], Tensor], x: Tensor
) -> Result:
    x.requires_grad_()
    (want, _), (got, _) = _step(plain, x), _step(fused, x)
    rounds = [(_step(plain, x)[1], _step(fused, x)[1]) for _ in range(_ROUNDS)]
    plain_seconds, fused_seconds = map(statistics.median, zip(*rounds, strict=True))
    error = float((got - want).norm() / want.norm())
    return Result(f"{name}, {'×'.join(map(str, x.shape))}", plain_seconds, fused_seconds, error)


def compare() -> Iterator[Result]:
    device, layout = _device(), torch.channels_last  # the loop's faster format
    torch.manual_seed(0)
    for layer in (SC(128).to(device), MSC(128).to(device)):
        x = torch.randn(1, 128, 36, 100).to(device, memory_format=layout)
        yield _race(type(layer).__name__, slice_loops(layer, layout), layer, x)
    logits = torch.randn(8, 1, 700, 1200, device=device)
    labels = (torch.rand_like(logits) < 0.001).float()
    formula = partial(tversky_formula, target=labels, modified=True)
    yield _race("MTL", formula, partial(ModifiedTverskyLoss(), target=labels), logits)
