"""One whole training step of an SCNN lane model, with and without btrkernels."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import btrkernels
from btrkernels.models.benchmark.baselines import slice_loops
from btrkernels.models.benchmark.timing import LOSS_SCALE, Run

from .case import FORMATS, Case, Contender, case_name

IMAGE_SIZE = (288, 800)  # CULane's, as SCNN resizes it
CLASS_WEIGHTS = [0.4, 1, 1, 1, 1]  # the background and four lanes
CHANNELS = 128


def _network(fused: bool, layout: torch.memory_format) -> nn.Sequential:
    """ResNet-18 at a stride of 8, a projection, the SC layer and a 1 × 1 head."""
    import timm

    backbone = timm.create_model("resnet18", output_stride=8, num_classes=0, global_pool="")
    projection = nn.Sequential(nn.Conv2d(512, CHANNELS, 1, bias=False), nn.BatchNorm2d(CHANNELS), nn.ReLU())
    context, head = btrkernels.SC(CHANNELS), nn.Conv2d(CHANNELS, len(CLASS_WEIGHTS), 1)
    for part in (backbone, projection, head):
        part.to(memory_format=layout)  # type: ignore[call-overload]
    return nn.Sequential(backbone, projection, context if fused else slice_loops(context, layout), head)


def _loss(logits: Tensor, labels: Tensor, weight: Tensor, fused: bool) -> Tensor:
    if fused:
        return btrkernels.cross_entropy(logits, labels, weight=weight, upsample=True, align_corners=True)
    logits = F.interpolate(logits, labels.shape[1:], mode="bilinear", align_corners=True)
    return F.cross_entropy(logits, labels, weight)


def _prepare(shape: tuple[int, ...], dtype: torch.dtype, device: str, layout: str, fused: bool) -> Run:
    torch.manual_seed(0)
    with torch.device(device):
        network = _network(fused, FORMATS[layout])
        images = torch.randn(shape).contiguous(memory_format=FORMATS[layout])
        labels = torch.randint(len(CLASS_WEIGHTS), (shape[0], *shape[2:]))
        weight = torch.tensor(CLASS_WEIGHTS)
    # A rate of zero costs the same, and keeps the contenders' weights equal, so that they can be compared.
    optimizer = torch.optim.SGD(network.parameters(), lr=0, momentum=0.9)
    projection = network.get_parameter("1.0.weight")  # its gradient has come back through the sweeps

    def step() -> list[Tensor]:
        optimizer.zero_grad()
        with torch.autocast(device, torch.float16, enabled=dtype == torch.float16):
            loss = _loss(network(images), labels, weight, fused)
        (loss * LOSS_SCALE).backward()
        optimizer.step()
        assert projection.grad is not None
        return [loss.detach(), projection.grad]

    return step


def lane_case(shape: tuple[int, ...], dtype: torch.dtype, device: str) -> Case:
    contenders = []
    for layout in FORMATS:
        prepare = partial(_prepare, shape, dtype, device, layout)
        contenders.append(Contender(layout, "ours", partial(prepare, fused=True)))
        contenders.append(Contender(f"loop, {layout}", "eager", partial(prepare, fused=False)))
    return Case(case_name("SCNN-ResNet-18", shape, dtype, True), dtype, contenders)


def cases(device: str) -> list[Case]:
    batch, dtype = (8, torch.float16) if device == "cuda" else (1, torch.float32)
    return [lane_case((batch, 3, *IMAGE_SIZE), dtype, device)]


def random_cases(count: int, seed: int, device: str) -> list[Case]:
    return []
