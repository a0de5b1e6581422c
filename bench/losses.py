"""The losses' cases, and the formulas and libraries that they race."""

import random
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import torch
from torch import Tensor

import btrkernels
from btrkernels.models.benchmark.baselines import tversky_formula
from btrkernels.models.benchmark.timing import Run, make_run

from . import meters
from .case import Case, Contender, case_name, log_uniform

LOSSES = {"TL": (1.0, False), "FTL": (1.3, False), "MTL": (1.0, True), "MFTL": (1.3, True)}  # gamma, modified
LIBRARIES = {"MONAI": "monai", "smp": "segmentation_models_pytorch", "kornia": "kornia"}

Loss = Callable[[Tensor, Tensor], Tensor]
Shape = tuple[int, ...]


def _library_loss(name: str, classes: int) -> Loss:
    if name == "MONAI":
        from monai.losses import TverskyLoss

        many = classes > 1
        loss = TverskyLoss(to_onehot_y=many, softmax=many, sigmoid=not many, alpha=0.1, beta=0.9, batch=True)
        # Its 16-bit sums overflow, so it gets float32, as under autocast.
        return lambda logits, target: loss(logits.float(), target[:, None] if many else target)
    if name == "smp":
        from segmentation_models_pytorch.losses import TverskyLoss as SmpLoss

        return SmpLoss("multiclass" if classes > 1 else "binary", alpha=0.1, beta=0.9)
    from kornia.losses import TverskyLoss as KorniaLoss

    return KorniaLoss(0.1, 0.9)


def _prepare(shape: Shape, dtype: torch.dtype, device: str, make_loss: Callable[[], Loss]) -> Run:
    torch.manual_seed(0)
    batch, classes, *sides = shape
    logits = torch.randn(shape).to(device, dtype)
    target = (torch.rand(shape) < 0.1).float() if classes == 1 else torch.randint(classes, (batch, *sides))
    loss, target = make_loss(), target.to(device)
    return make_run(lambda x: loss(x, target), logits)


def _seconds_at_limit(shape: Shape, dtype: torch.dtype, device: str) -> float:
    """Two readings of the logits and labels and one writing of the gradient, at the memory's rate."""
    batch, classes, height, width = shape
    pixel_bytes = 3 * classes * dtype.itemsize + 2 * (4 if classes == 1 else 8)
    return batch * height * width * pixel_bytes / meters.bandwidth_limit(device)


def _case(operator: str, shape: Shape, dtype: torch.dtype, device: str) -> Case:
    def prepare(make_loss: Callable[[], Loss]) -> Callable[[], Run]:
        return partial(_prepare, shape, dtype, device, make_loss)

    gamma, modified = LOSSES[operator]
    formula = partial(tversky_formula, gamma=gamma, modified=modified)
    compiled = prepare(lambda: torch.compile(formula, fullgraph=True, dynamic=False))
    contenders = [
        Contender("fused", "ours", prepare(partial(btrkernels.TverskyLoss, gamma=gamma, modified=modified))),
        Contender("formula", "eager", prepare(lambda: formula)),
        Contender("compiled formula", "compiled", compiled),
    ]
    # No library has the other three losses as defined here, so its plain TL stands in for them.
    for name, package in LIBRARIES.items():
        if find_spec(package) and (name != "kornia" or shape[1] > 1):  # kornia has no sigmoid form
            oracle = prepare(partial(btrkernels.TverskyLoss, per_image=name == "kornia"))
            contenders.append(
                Contender(name, "library", prepare(partial(_library_loss, name, shape[1])), oracle)
            )
    limit = partial(_seconds_at_limit, shape, dtype, device)
    return Case(case_name(operator, shape, dtype, True), dtype, contenders, limit)


def cases(device: str) -> list[Case]:
    if device == "cuda":
        return [_case("MTL", (8, 1, 700, 1200), torch.float16, device)]
    shapes = ((8, 1, 700, 1200), (8, 3, 512, 512), (32, 3, 32, 32))
    return [_case(loss, shape, torch.float32, device) for shape in shapes for loss in LOSSES]


def random_cases(count: int, seed: int, device: str) -> list[Case]:
    size = partial(log_uniform, random.Random(seed))
    shapes = [(size(1, 8), size(1, 20), size(32, 512), size(32, 512)) for _ in range(count)]
    return [_case("TL", shape, torch.float32, device) for shape in shapes]
