"""The rule behind `use_backend("auto")`."""

from . import refusal
from .base import Workload


def choose(work: Workload) -> str:
    candidates = {"cpu": ("cpu",), "cuda": ("triton",)}.get(work.device.type, ())
    return next((name for name in candidates if refusal(name, work) is None), "torch")
