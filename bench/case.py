"""What a suite hands to the harness. A suite is a module with `cases` and `random_cases`."""

import random
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import torch

from btrkernels.models.benchmark.timing import Run

FORMATS = {"channels-last": torch.channels_last, "contiguous": torch.contiguous_format}


class Contender(NamedTuple):
    """One way to compute a case. On a GPU it is also captured as a CUDA graph, unless it is a library's."""

    name: str
    role: Literal["ours", "eager", "compiled", "library"]
    prepare: Callable[[], Run]
    oracle: Callable[[], Run] | None = None  # for a peer that computes something else than the others
    slow_to_compile: bool = False  # such a peer runs only on request


class Case(NamedTuple):
    name: str
    dtype: torch.dtype
    contenders: list[Contender]
    seconds_at_limit: Callable[[], float] | None = None  # at this machine's peak arithmetic or memory rate


def case_name(operator: str, shape: Sequence[int], dtype: torch.dtype, backward: bool, *details: str) -> str:
    """Such as "SC 8x128x36x100 k5 bfloat16 training". float32 goes unsaid."""
    precision = [] if dtype == torch.float32 else [str(dtype).removeprefix("torch.")]
    size = "x".join(map(str, shape))
    return " ".join([operator, size, *details, *precision, "training" if backward else "forward"])


def log_uniform(draw: random.Random, low: int, high: int) -> int:
    """A size drawn so that small ones are not rare."""
    return round(low * (high / low) ** draw.random())
