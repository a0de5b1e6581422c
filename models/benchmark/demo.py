"""The demo's races: two layers and a loss, each beside its plain PyTorch form."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from btrkernels import MSC, SC, ModifiedTverskyLoss

from .baselines import slice_loops, tversky_formula
from .timing import make_run, relative_error, rounds

ROUNDS = 5


class Result(NamedTuple):
    name: str
    plain_seconds: float
    fused_seconds: float
    error: float  # between their outputs, relative


def compare(device: str) -> Iterator[Result]:
    def race(name: str, x: Tensor, **functions: Callable[[Tensor], Tensor]) -> Result:
        runs = {form: make_run(function, x) for form, function in functions.items()}
        error = relative_error(runs["fused"]()[0], runs["plain"]()[0])
        times = list(islice(rounds(runs, device), ROUNDS))
        plain, fused = (statistics.median(each[form] for each in times) for form in ("plain", "fused"))
        return Result(f"{name}, {'×'.join(map(str, x.shape))}", plain, fused, error)

    layout = torch.channels_last  # the loop's faster format
    torch.manual_seed(0)
    for layer in (SC(128).to(device), MSC(128).to(device)):
        x = torch.randn(1, 128, 36, 100).to(device, memory_format=layout)
        yield race(type(layer).__name__, x, plain=slice_loops(layer, layout), fused=layer)
    logits = torch.randn(8, 1, 700, 1200, device=device)
    labels = (torch.rand_like(logits) < 0.001).float()
    formula = partial(tversky_formula, target=labels, modified=True)
    yield race("MTL", logits, plain=formula, fused=partial(ModifiedTverskyLoss(), target=labels))
