"""The card, versions and commit that a record belongs to."""

import os
import platform
import shutil
import subprocess
from importlib.metadata import version
from importlib.util import find_spec
from typing import NamedTuple

import torch

from .build import ROOT


class Machine(NamedTuple):
    rehearsal: bool
    card: str
    capability: str
    driver: str
    nvcc: str
    python: str
    torch: str
    triton: str
    commit: str

    @property
    def runs_triton(self) -> bool:
        return float(self.capability) >= 8 and self.triton != "none"


def _ask(*command: str) -> str:
    if not shutil.which(command[0]):
        return "unknown"
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip() or "unknown"


def describe(rehearsal: bool, commit: str | None) -> Machine:
    nvcc = os.environ.get("CUDACXX") or shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"
    return Machine(
        rehearsal=rehearsal,
        card="no card" if rehearsal else torch.cuda.get_device_name(),
        capability="9.0" if rehearsal else "{}.{}".format(*torch.cuda.get_device_capability()),
        driver=_ask("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader").splitlines()[0],
        nvcc=next((line for line in _ask(nvcc, "--version").splitlines() if "release" in line), "unknown"),
        python=platform.python_version(),
        torch=str(torch.__version__),
        triton=version("triton") if find_spec("triton") else "none",
        commit=commit or _ask("git", "describe", "--always", "--dirty", "--abbrev=12"),
    )
