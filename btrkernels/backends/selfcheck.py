"""What `btrkernels selfcheck` prints."""

from collections.abc import Iterator, Sequence

import torch

from .. import backends
from ..checks import check_choice
from . import auto, parity
from .tf32 import uses_tf32

OPS = ("sweep", "loss")


def _devices() -> Iterator[tuple[torch.device, str]]:
    yield torch.device("cpu"), torch.backends.cpu.get_cpu_capability()
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        major, minor = torch.cuda.get_device_capability(index)
        yield (
            torch.device("cuda", index),
            f"{torch.cuda.get_device_name(index)}, compute capability {major}.{minor}",
        )


def _check(name: str, device: torch.device, dtypes: Sequence[torch.dtype]) -> bool:
    """Print the back end's lines. True unless a kernel is wrong."""
    reason = backends.unsupported_reason(name, parity.workload("loss", device, torch.float32))
    backend = backends.load(name)
    if reason or isinstance(backend, str):
        print(f"  {name:7} unavailable: {reason}")
        return True
    passed = True
    for dtype in dtypes:
        for op in OPS:
            work = parity.workload(op, device, dtype)
            if backend.unsupported_reason(work):
                continue
            for tf32 in (False, True) if uses_tf32(work) else (False,):
                with torch.backends.cudnn.flags(enabled=True, allow_tf32=tf32):
                    result = parity.measure_every_variant(backend, work)
                passed &= result.passed
                precision = "TF32 on" if tf32 else str(dtype).removeprefix("torch.")
                print(f"  {name:7} {precision:9} {op:6} {'ok' if result.passed else 'MISMATCH'}: {result}")
    return passed


def report(names: Sequence[str] = (), types: Sequence[str] = ()) -> bool:
    """Check the back ends and types that are named, or all of them. True unless a kernel is wrong."""
    known = {str(dtype).removeprefix("torch."): dtype for dtype in parity.TOLERANCES}
    for name in names:
        check_choice("back end", name, backends.MODULES)
    for name in types:
        check_choice("dtype", name, known)
    extension = backends.load("cuda")
    print(f"torch {torch.__version__} (CUDA {torch.version.cuda or 'none'})")
    print(f"CUDA extension: {extension}")
    passed = True
    for device, description in _devices():
        print(f"\n{device} ({description})")
        for name in names or backends.MODULES:
            passed &= _check(name, device, [known[each] for each in types or known])
        choices = (f"{auto.choose(parity.workload(op, device, torch.float16))} for the {op}" for op in OPS)
        print(f"  auto    takes {' and '.join(choices)}, at this size in float16")
    if not torch.cuda.is_available():
        print("\nno GPU: torch finds no device, or no driver as new as its CUDA")
    print(f"\n{auto.RULE}")
    return passed
