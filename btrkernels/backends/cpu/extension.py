"""The compiled module."""

from importlib import import_module
from pathlib import Path
from typing import Any

try:
    _cpu = import_module("btrkernels._cpu")
except ModuleNotFoundError:
    raise ImportError(
        f"btrkernels was imported from {Path(__file__).parents[2]}, where its extension is not built. "
        "Start Python outside the source checkout, or install with `pip install -e .`"
    ) from None

INSTRUCTION_SETS: dict[str, Any] = _cpu.instruction_sets()
