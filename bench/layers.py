"""The layers' cases, and the loops that they race."""

import random
from dataclasses import dataclass
from functools import partial

import torch
from torch import nn

import btrkernels
from btrkernels.models.benchmark.baselines import X_FORMS, ShiftLoop, slice_loops
from btrkernels.models.benchmark.timing import Run, make_run

from . import meters
from .case import FORMATS, Case, Contender, case_name, log_uniform

MOST_COMPILED_SLICES = 500  # compiling unrolls the loop: minutes for these, far longer with X kernels
# Past this, a dense X kernel's weights take gigabytes, and on a CPU the unhoisted loop takes a minute a call.
WIDE_CHANNELS = 512

CPU_SHAPES = [
    ("SC", (1, 128, 36, 100), torch.float32),
    ("SC", (8, 128, 36, 100), torch.float32),
    ("SC", (4, 128, 45, 80), torch.float32),
    ("SC", (2, 512, 44, 75), torch.float32),
    ("SC", (1, 24, 175, 300), torch.float32),
    ("SC", (1, 16, 700, 1200), torch.float32),
    ("MSC", (3, 128, 44, 75), torch.float32),
    ("ESC", (3, 128, 44, 75), torch.float32),
    ("RESA", (2, 128, 36, 100), torch.float32),
    ("SC", (8, 128, 36, 100), torch.bfloat16),
    ("SC", (2, 512, 44, 75), torch.bfloat16),
    ("MSC", (3, 128, 44, 75), torch.bfloat16),
    ("ESC", (3, 128, 44, 75), torch.bfloat16),
    ("MSC", (1, 2048, 44, 75), torch.float32),
]
# float16, which every card from the V100 on has tensor cores for.
GPU_SHAPES = [
    *((layer, (batch, 128, 36, 100), torch.float16) for layer in ("SC", "MSC") for batch in (1, 8)),
    ("SC", (8, 256, 44, 75), torch.float16),
    ("SC", (8, 512, 44, 75), torch.float16),
    ("MSC", (4, 2048, 44, 75), torch.float16),
    ("SC", (1, 32, 175, 300), torch.float16),
    ("SC", (8, 128, 36, 100), torch.float32),
    ("MSC", (8, 128, 36, 100), torch.float32),
]


@dataclass(frozen=True)
class LayerCall:
    operator: str
    shape: tuple[int, int, int, int]
    dtype: torch.dtype
    backward: bool
    device: str
    kernel_size: int = 9

    def _layer(self) -> nn.Module:
        return getattr(btrkernels, self.operator)(self.shape[1], self.kernel_size)

    def _prepare(self, layout: str, form: str | None = None, compiled: bool = False) -> Run:
        torch.manual_seed(0)
        with torch.device(self.device):
            layer, x = self._layer(), torch.randn(self.shape)
        if form and isinstance(layer, btrkernels.RESA):
            layer = ShiftLoop(layer, rolled=form == "rolled").to(memory_format=FORMATS[layout])  # type: ignore[call-overload]
        elif form:
            layer = slice_loops(layer, FORMATS[layout], form)
        layer.to(self.dtype)
        if compiled:
            layer.compile(fullgraph=True, dynamic=False)
        return make_run(layer, x.to(self.dtype).contiguous(memory_format=FORMATS[layout]), self.backward)

    def _seconds_at_limit(self) -> float:
        """The direct multiplications at the peak rate."""
        batch, _, height, width = self.shape
        with torch.device("meta"):
            weights = sum(weight.numel() for weight in self._layer().parameters())
        flops = 2 * batch * height * width * weights * (3 if self.backward else 1)
        return flops / meters.flops_limit(self.device, self.dtype)

    def _loops(self) -> dict[str, str]:
        """Each loop's name, and its form for X sweeps or RESA's shifts."""
        if self.operator == "RESA":
            return {f"{form} loop": form for form in ("rolled", "indexed")}
        if self.operator == "SC":
            return {"loop": "hoisted"}
        forms = list(X_FORMS)
        if self.shape[1] > WIDE_CHANNELS:
            forms = ["hoisted", "gathered"] if self.device == "cuda" else ["hoisted"]
        return {f"{form} loop": form for form in forms}

    def case(self) -> Case:
        contenders = []
        for layout in FORMATS:
            contenders.append(Contender(layout, "ours", partial(self._prepare, layout)))
            for name, form in self._loops().items():
                contenders.append(
                    Contender(f"{name}, {layout}", "eager", partial(self._prepare, layout, form))
                )
        if self.operator == "SC" and 2 * sum(self.shape[2:]) <= MOST_COMPILED_SLICES:
            prepare = partial(self._prepare, "channels-last", "hoisted", compiled=True)
            contenders.append(Contender("compiled loop", "compiled", prepare, slow_to_compile=True))
        if self.operator == "RESA":
            prepare = partial(self._prepare, "channels-last", "rolled", compiled=True)
            contenders.append(Contender("compiled loop", "compiled", prepare, slow_to_compile=True))
        kernel = [f"k{self.kernel_size}"] * (self.kernel_size != 9)
        name = case_name(self.operator, self.shape, self.dtype, self.backward, *kernel)
        return Case(name, self.dtype, contenders, self._seconds_at_limit)


def cases(device: str) -> list[Case]:
    shapes, passes = (GPU_SHAPES, [True]) if device == "cuda" else (CPU_SHAPES, [False, True])
    return [LayerCall(*shape, backward, device).case() for shape in shapes for backward in passes]


def random_cases(count: int, seed: int, device: str) -> list[Case]:
    """Layers, shapes and types that nobody tuned for."""
    draw = random.Random(seed)
    size = partial(log_uniform, draw)
    calls = []
    for _ in range(count):
        operator, dtype = (
            draw.choice(["SC", "MSC", "ESC", "RESA"]),
            draw.choice([torch.float32, torch.bfloat16]),
        )
        shape, kernel_size = (size(1, 8), size(8, 320), size(8, 200), size(8, 200)), draw.randrange(3, 12, 2)
        calls += [
            LayerCall(operator, shape, dtype, backward, device, kernel_size) for backward in (False, True)
        ]
    return [call.case() for call in calls]
