"""The losses' cases."""

import math
import random
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple

import torch

import btrkernels
from btrkernels.models.benchmark.baselines import tversky_formula
from btrkernels.models.benchmark.timing import Run, make_run

from . import loss_peers, meters
from .case import Case, Contender, case_name, log_uniform
from .loss_peers import Loss
from .loss_step import step_case

LOSSES = {"TL": (1.0, False), "FTL": (1.3, False), "MTL": (1.0, True), "MFTL": (1.3, True)}  # gamma, modified
LIBRARIES = {"MONAI": "monai", "smp": "segmentation_models_pytorch", "kornia": "kornia"}
MOST_RANDOM_ELEMENTS = 1 << 25  # at the labels' size, of which a peer holds several copies

Shape = tuple[int, ...]


class Operands(NamedTuple):
    device: str
    shape: Shape  # of the logits
    label_sides: Shape | None = None  # if they are larger
    dtype: torch.dtype = torch.float32
    channels_last: bool = False

    @property
    def sides(self) -> Shape:
        return self.label_sides or self.shape[2:]

    def name(self, operator: str) -> str:
        details = ["to", "x".join(map(str, self.sides))] * bool(self.label_sides)
        return case_name(
            operator, self.shape, self.dtype, True, *details, *["channels-last"] * self.channels_last
        )

    def _prepare(self, make_loss: Callable[[], Loss]) -> Run:
        torch.manual_seed(0)
        batch, classes = self.shape[:2]
        layout = torch.channels_last if self.channels_last else torch.contiguous_format
        logits = torch.randn(self.shape).to(self.device, self.dtype, memory_format=layout)
        if classes == 1:
            target = (torch.rand(batch, 1, *self.sides) < 0.1).float()
        else:
            target = torch.randint(classes, (batch, *self.sides))
        loss, target = make_loss(), target.to(self.device)
        return make_run(lambda x: loss(x, target), logits)

    def run(self, make_loss: Callable[[], Loss]) -> Callable[[], Run]:
        return partial(self._prepare, make_loss)

    def compiled(self, formula: Loss) -> Callable[[], Run]:
        return self.run(lambda: torch.compile(formula, fullgraph=True, dynamic=False))

    def seconds_at_limit(self) -> float:
        """Two readings of the logits and labels and one writing of the gradient, at the memory's rate."""
        label_bytes = self.shape[0] * math.prod(self.sides) * (4 if self.shape[1] == 1 else 8)
        logit_bytes = math.prod(self.shape) * self.dtype.itemsize
        return (3 * logit_bytes + 2 * label_bytes) / meters.bandwidth_limit(self.device)


def _tversky_case(operator: str, operands: Operands) -> Case:
    gamma, modified = LOSSES[operator]
    classes, formula = operands.shape[1], partial(tversky_formula, gamma=gamma, modified=modified)
    contenders = [
        Contender(
            "fused", "ours", operands.run(partial(btrkernels.TverskyLoss, gamma=gamma, modified=modified))
        ),
        Contender("formula", "eager", operands.run(lambda: formula)),
        Contender("compiled formula", "compiled", operands.compiled(formula)),
    ]
    # No library has the other three losses as defined here, so its plain TL stands in for them.
    for name, package in LIBRARIES.items():
        if find_spec(package) and (name != "kornia" or classes > 1):  # kornia has no sigmoid form
            oracle = operands.run(partial(btrkernels.TverskyLoss, per_image=name == "kornia"))
            run = operands.run(partial(loss_peers.library_tversky, name, classes))
            contenders.append(Contender(name, "library", run, oracle))
    return Case(operands.name(operator), operands.dtype, contenders, operands.seconds_at_limit)


def _cross_entropy_case(operands: Operands, modified: bool = False) -> Case:
    """Dice, or MTL on one class, plus the cross-entropy."""
    classes = operands.shape[1]
    dice = operands.run(partial(btrkernels.DiceCELoss, upsample=True))
    mtl = operands.run(partial(btrkernels.ModifiedTverskyLoss, cross_entropy=1.0, upsample=True))
    formulas: dict[str, Loss] = {
        "formula": loss_peers.dice_ce_gathered,
        "one-hot formula": loss_peers.dice_ce_one_hot,
    }
    if classes == 1:
        formulas = {"formula": partial(loss_peers.binary_with_cross_entropy, modified=modified)}
    contenders = [
        Contender("fused", "ours", mtl if modified else dice),
        Contender("formula", "eager", operands.run(lambda: formulas["formula"])),
        *(
            Contender(f"compiled {name}", "compiled", operands.compiled(loss))
            for name, loss in formulas.items()
        ),
    ]
    if find_spec("monai"):  # its Dice stands in for MTL
        monai = operands.run(partial(loss_peers.monai_dice_ce, classes))
        contenders.append(Contender("MONAI", "library", monai, dice if modified else None))
    name = operands.name("MTL+CE" if modified else "DiceCE")
    # Upsampling is bound by its arithmetic, not by its few bytes.
    return Case(name, operands.dtype, contenders, None if operands.label_sides else operands.seconds_at_limit)


def cases(device: str) -> list[Case]:
    of = partial(Operands, device)
    if device == "cuda":
        return [
            _tversky_case("MTL", of((8, 1, 700, 1200), dtype=torch.float16)),
            _cross_entropy_case(of((4, 19, 128, 256), (512, 1024), torch.float16)),
        ]
    shapes = ((8, 1, 700, 1200), (8, 3, 512, 512), (32, 3, 32, 32))
    return [
        _cross_entropy_case(of((4, 19, 128, 256), (512, 1024))),
        _cross_entropy_case(of((2, 150, 128, 128), (512, 512))),
        _cross_entropy_case(of((8, 5, 36, 100), (288, 800))),
        _cross_entropy_case(of((8, 1, 175, 300), (700, 1200)), modified=True),
        *(
            _cross_entropy_case(of(shape))
            for shape in ((8, 3, 512, 512), (4, 19, 256, 512), (2, 14, 96, 96, 96))
        ),
        step_case(),
        *(_tversky_case(loss, of(shape)) for shape in shapes for loss in LOSSES),
    ]


def random_cases(count: int, seed: int, device: str) -> list[Case]:
    """Dice plus cross-entropy on 1–200 classes. One case in four is not upsampled, and the rest by 1–8."""
    draw = random.Random(seed)
    size = partial(log_uniform, draw)
    found: list[Case] = []
    while len(found) < count:
        batch, classes, sides = size(1, 8), size(1, 200), (size(32, 768), size(32, 768))
        ratio = 1 if draw.random() < 0.25 else 8 ** draw.random()
        source = tuple(math.ceil(side / ratio) for side in sides)
        dtype, channels_last = draw.choice([torch.float32, torch.bfloat16]), draw.random() < 0.5
        if batch * classes * math.prod(sides) <= MOST_RANDOM_ELEMENTS:
            larger = None if source == sides else sides
            found.append(
                _cross_entropy_case(Operands(device, (batch, classes, *source), larger, dtype, channels_last))
            )
    return found
