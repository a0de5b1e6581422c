"""What is timed, and the speed-up over the fastest peer that each case aims for."""

import random
from dataclasses import dataclass

import torch

LAYERS = ("SC", "ESC", "MSC")
LOSSES = {"TL": (1.0, False), "FTL": (1.3, False), "MTL": (1.0, True), "MFTL": (1.3, True)}  # gamma, modified


@dataclass(frozen=True)
class Case:
    operator: str
    shape: tuple[int, int, int, int]
    backward: bool
    target: float
    dtype: torch.dtype = torch.float32
    kernel_size: int = 9

    def __str__(self) -> str:
        words = [self.operator, "x".join(map(str, self.shape))]
        words += [f"k{self.kernel_size}"] * (self.kernel_size != 9)
        words += [str(self.dtype).removeprefix("torch.")] * (self.dtype != torch.float32)
        return "-".join([*words, "training" if self.backward else "forward"])


def _both_passes(
    operator: str,
    shape: tuple[int, int, int, int],
    forward: float,
    training: float,
    dtype: torch.dtype = torch.float32,
    kernel_size: int = 9,
) -> list[Case]:
    return [
        Case(operator, shape, backward, target, dtype, kernel_size)
        for backward, target in ((False, forward), (True, training))
    ]


CPU_CASES = [
    *_both_passes("SC", (1, 128, 36, 100), 3, 3),
    *_both_passes("SC", (8, 128, 36, 100), 3, 3),
    *_both_passes("SC", (4, 128, 45, 80), 3, 3),
    *_both_passes("SC", (2, 512, 44, 75), 3, 4),
    *_both_passes("SC", (1, 24, 175, 300), 4, 4),
    *_both_passes("SC", (1, 16, 700, 1200), 4, 4),
    *_both_passes("MSC", (4, 128, 44, 75), 2, 2),
    *_both_passes("ESC", (4, 128, 44, 75), 2, 2),
    *_both_passes("MSC", (1, 2048, 44, 75), 1.5, 3),
    *_both_passes("SC", (8, 128, 36, 100), 1, 1, torch.bfloat16),
    *_both_passes("SC", (2, 512, 44, 75), 1, 1, torch.bfloat16),
    *_both_passes("MSC", (4, 128, 44, 75), 1, 1, torch.bfloat16),
    *(
        Case(loss, shape, True, 2)
        for shape in ((8, 1, 700, 1200), (8, 3, 512, 512), (32, 3, 32, 32))
        for loss in LOSSES
    ),
]

# float16, which every card from the V100 on has tensor cores for.
GPU_CASES = [
    *(
        Case(layer, (batch, 128, 36, 100), True, 4, torch.float16)
        for layer in ("SC", "MSC")
        for batch in (1, 8)
    ),
    Case("MSC", (4, 2048, 44, 75), True, 1.5, torch.float16),
    Case("MTL", (8, 1, 700, 1200), True, 1.2, torch.float16),
]


def random_cases(count: int, seed: int) -> list[Case]:
    """`SC` on shapes that nobody tuned for. Sizes are log-uniform, so that small ones are not rare."""
    draw = random.Random(seed)

    def size(low: int, high: int) -> int:
        return round(low * (high / low) ** draw.random())

    cases = []
    for _ in range(count):
        shape = (size(1, 8), size(8, 320), size(8, 200), size(8, 200))
        cases += _both_passes("SC", shape, 1.2, 1.2, kernel_size=draw.randrange(3, 12, 2))
    return cases
