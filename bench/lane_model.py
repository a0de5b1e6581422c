"""Whole lane models, as plain PyTorch and after `btrkernels.convert`, with the fused loss."""

from dataclasses import dataclass
from functools import partial
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import btrkernels
from btrkernels.models.benchmark.baselines import ScnnLoop, ShiftLoop
from btrkernels.models.benchmark.timing import LOSS_SCALE, Run, make_run

from .case import FORMATS, Case, Contender, case_name
from .lane_networks import CHANNELS, erfnet, resnet18

IMAGE_SIZE = (288, 800)  # CULane's, as SCNN resizes it
CLASS_WEIGHTS = [0.4, 1, 1, 1, 1]  # the background and four lanes
NETWORKS = {"ERFNet": erfnet, "ResNet-18": resnet18}
CONTEXTS = {
    "SCNN": lambda: ScnnLoop(btrkernels.SC(CHANNELS)),
    "RESA": lambda: ShiftLoop(btrkernels.RESA(CHANNELS)),
}


def _at_size(logits: Tensor, size: tuple[int, ...]) -> Tensor:
    if logits.shape[2:] == size:
        return logits
    return F.interpolate(logits, size, mode="bilinear", align_corners=True)


def _loss(logits: Tensor, labels: Tensor, weight: Tensor, fused: bool) -> Tensor:
    if not fused:
        return F.cross_entropy(_at_size(logits, labels.shape[1:]), labels, weight)
    smaller = logits.shape[2:] != labels.shape[1:]
    return btrkernels.cross_entropy(logits, labels, weight=weight, upsample=smaller, align_corners=smaller)


@dataclass(frozen=True)
class LaneModel:
    context: str
    network: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    backward: bool
    device: str

    def _training_step(self, network: nn.Sequential, images: Tensor, fused: bool) -> Run:
        labels = torch.randint(len(CLASS_WEIGHTS), (self.shape[0], *self.shape[2:]))
        weight = torch.tensor(CLASS_WEIGHTS)
        # A rate of zero costs the same, and keeps the contenders' weights equal for comparing them.
        optimizer = torch.optim.SGD(network.parameters(), lr=0, momentum=0.9)
        *_, watched = network[0].parameters()  # its gradient has come back through the context layer

        def step() -> list[Tensor]:
            optimizer.zero_grad()
            with torch.autocast(self.device, torch.float16, enabled=self.dtype == torch.float16):
                loss = _loss(network(images), labels, weight, fused)
            (loss * LOSS_SCALE).backward()
            optimizer.step()
            assert watched.grad is not None
            return [loss.detach(), watched.grad]

        return step

    def _prepare(self, layout: str, fused: bool) -> Run:
        torch.manual_seed(0)
        with torch.device(self.device):
            network = NETWORKS[self.network](CONTEXTS[self.context](), len(CLASS_WEIGHTS))
            network.to(memory_format=FORMATS[layout]).train(self.backward)  # type: ignore[call-overload]
            if fused:
                btrkernels.convert(network)
            images = torch.randn(self.shape).contiguous(memory_format=FORMATS[layout])
            if self.backward:
                return self._training_step(network, images, fused)
        return make_run(lambda x: _at_size(network(x), self.shape[2:]), images, backward=False)

    def case(self) -> Case:
        contenders: list[Contender] = []
        for layout in FORMATS:
            # Each is checked in its own format: PyTorch's two give ERFNet gradients that are 4 % apart.
            plain = partial(self._prepare, layout, fused=False)
            oracle = plain if contenders else None
            contenders.append(Contender(layout, "ours", partial(self._prepare, layout, fused=True), oracle))
            contenders.append(Contender(f"loop, {layout}", "eager", plain, oracle))
        name = case_name(f"{self.context}-{self.network}", self.shape, self.dtype, self.backward)
        return Case(name, self.dtype, contenders)


def cases(device: str) -> list[Case]:
    if device == "cuda":
        return [LaneModel("SCNN", "ResNet-18", (8, 3, *IMAGE_SIZE), torch.float16, True, device).case()]
    return [
        LaneModel(context, network, (1, 3, *IMAGE_SIZE), torch.float32, backward, device).case()
        for network, context, backward in product(NETWORKS, CONTEXTS, (False, True))
    ]


def random_cases(count: int, seed: int, device: str) -> list[Case]:
    return []
