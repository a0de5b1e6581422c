"""Runs under a preloaded sanitizer: `python -m tests.cuda_backend.sanitized MODULE [LINE ...]`.

With no line, it checks every case against the oracle. Otherwise it drops each line's ordering in turn,
in a child process, and prints that child's exit status.
"""

import os
import sys

import torch

from tests.cuda_backend import emulator
from tests.cuda_backend.cases import CASES, measure

CASE_FOR_FILE = {
    "resident.cuh": "x-wrapped",
    "handoff.cuh": "line-in-turns",
    "pipeline.cuh": "waves",
}


def check(kernels, case, dtype):
    result = measure(emulator.Emulated(kernels, **(case.limits if case else {})), case, dtype)
    assert result.passed, (case, dtype, result)


def main(module, *lines):
    kernels = emulator.load(module)
    for line in lines:
        if not (child := os.fork()):
            os.environ["EMULATOR_DROP"] = line
            check(kernels, CASES.get(CASE_FOR_FILE.get(line.partition(":")[0])), torch.float16)
            os._exit(0)
        print(line, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    if not lines:
        torch.backends.cudnn.allow_tf32 = False
        for case in (*CASES.values(), None):
            check(kernels, case, torch.float16)
        for name in ("x-wrapped", "line", "stepped-x"):  # four-byte values tile shared memory differently
            check(kernels, CASES[name], torch.float32)


if __name__ == "__main__":
    main(*sys.argv[1:])
