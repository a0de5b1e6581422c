"""One whole training step of a small DeepLabv3+ with 150 classes, with and without the fused loss."""

from functools import partial

import torch
from torch import Tensor

import btrkernels
from btrkernels.models.benchmark.timing import Run

from .case import Case, Contender, case_name
from .loss_peers import Loss, dice_ce_gathered

SHAPE, CLASSES = (2, 3, 512, 512), 150  # as on ADE20K


def _prepare(loss: Loss) -> Run:
    from btrkernels.models import DeepLabV3Plus

    torch.manual_seed(0)
    network = DeepLabV3Plus(SHAPE[1], CLASSES, backbone="resnet18", context=None)
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    images = torch.randn(SHAPE).contiguous(memory_format=torch.channels_last)
    labels = torch.randint(CLASSES, (SHAPE[0], *SHAPE[2:]))
    # A rate of zero costs the same, and keeps the contenders' weights equal, so that they can be compared.
    optimizer = torch.optim.SGD(network.parameters(), lr=0, momentum=0.9)

    def step() -> list[Tensor]:
        optimizer.zero_grad()
        value = loss(network(images, upsample=False), labels)
        value.backward()
        optimizer.step()
        gradient = network.get_parameter("head.1.weight").grad
        assert gradient is not None
        return [value.detach(), gradient]

    return step


def step_case() -> Case:
    contenders = [
        Contender("fused", "ours", partial(_prepare, btrkernels.DiceCELoss(upsample=True))),
        Contender("formula", "eager", partial(_prepare, dice_ce_gathered)),
        Contender(
            "formula, contiguous",
            "eager",
            partial(_prepare, lambda x, y: dice_ce_gathered(x.contiguous(), y)),
        ),
    ]
    return Case(
        case_name("DeepLabv3+", SHAPE, torch.float32, True, f"{CLASSES} classes"), torch.float32, contenders
    )
