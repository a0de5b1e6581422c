"""Compiles what the launcher would run on a card that is not here.

A program of its own, since it needs a process without TRITON_INTERPRET. Cases in and kernels out are JSON.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import torch
import triton
from triton.backends.compiler import GPUTarget

from btrkernels.backends.base import Workload, empty_map, empty_mask
from btrkernels.backends.triton import BACKEND, devices, launch
from btrkernels.backends.triton.plans import Card
from btrkernels.loss_options import LossOptions
from btrkernels.stencil import make_stencil

# A100, A40 (sm_89 has the same limit on shared memory) and H100
CARDS = {80: Card(108, 166_912), 86: Card(84, 101_376), 90: Card(132, 232_448)}
CUOBJDUMP = Path(triton.__file__).parent / "backends/nvidia/bin/cuobjdump"


class Driver(NamedTuple):
    """As much of a driver as Triton needs to specialise and compile a call."""

    capability: int

    def get_current_target(self):
        return GPUTarget("cuda", self.capability, 32)

    def get_current_device(self):
        return self.capability  # Triton keeps compiled kernels by device

    def get_current_stream(self, device):
        return 0


def sweep(shape, dtype, direction="down", kernel="line", taps=9, wrap=False, bias=False):
    x = empty_map(torch.empty(shape, dtype=getattr(torch, dtype), device="meta"))
    weight = x.new_empty(shape[1], shape[1], taps)
    stencil = make_stencil(direction, kernel, taps, wrap, False)
    BACKEND.sweep(x, weight, x.new_empty(shape[1]) if bias else None, stencil)
    BACKEND.sweep_adjoint(x, weight, empty_mask(x), stencil)
    BACKEND.weight_gradient(x, x, x, stencil)


def loss(shape, dtype, labels, activation="softmax", class_map=False, label_sides=None, **options):
    input = torch.empty(shape, dtype=getattr(torch, dtype), device="meta")
    label_shape = shape[0], 1 if class_map else shape[1], *(label_sides or shape[2:])
    target = input.new_empty(label_shape, dtype=getattr(torch, labels))
    options = LossOptions(modified=True, activation=activation, upsample=bool(label_sides), **options)
    loss, slopes = BACKEND.tversky_loss(input, target, None, options)
    BACKEND.tversky_gradient(input, target, slopes, loss, options)


def trial():
    launch.run(devices.trial, (1,), 2)


def describe(kernel):
    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder, "kernel.cubin")
        cubin.write_bytes(kernel.asm["cubin"])
        usage = subprocess.check_output([CUOBJDUMP, "-res-usage", cubin], text=True)
    return {
        "name": kernel.metadata.name,
        "shared": kernel.metadata.shared,
        "registers": int(re.search(r"REG:(\d+)", usage)[1]),
        "spilled": int(re.search(r"STACK:(\d+)", usage)[1]),
        "ptx": kernel.asm["ptx"],
        "ttgir": kernel.asm["ttgir"],
    }


def compile_case(op, capability, tf32=False, **case):
    kernels = []

    def run(kernel, grid, *arguments, **named):
        plan = {name: value for name, value in named.items() if name.startswith(("PASS", "BLOCK", "num_"))}
        kernels.append(describe(kernel.warmup(*arguments, grid=grid, **named)) | {"grid": grid, "plan": plan})

    triton.runtime.driver.set_active(Driver(capability))
    launch.run, launch.card_of = run, lambda device: CARDS[capability]
    with torch.backends.cudnn.flags(allow_tf32=tf32):
        {"sweep": sweep, "loss": loss, "trial": trial}[op](**case)
    return {"shared_limit": CARDS[capability].shared_bytes, "kernels": kernels}


if __name__ == "__main__":
    results = {name: compile_case(**case) for name, case in json.load(sys.stdin).items()}
    results["cpu_reason"] = BACKEND.unsupported_reason(
        Workload("loss", torch.device("cpu"), torch.float32, (1, 1, 1))
    )
    json.dump(results, sys.stdout)
