import os
from typing import NamedTuple

import pytest
import torch
from hypothesis import HealthCheck, settings

import btrkernels
from btrkernels import backends
from btrkernels.backends.base import Workload

HAS_GPU = torch.cuda.is_available()
if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is first imported

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


class Target(NamedTuple):
    """A back end on a device."""

    name: str
    device: str

    @property
    def emulated(self):
        """GPU kernels on the CPU, which can only afford small cases."""
        return self.device == "cpu" and self.name in ("triton", "cuda")

    @property
    def slow_per_shape(self):
        """On a GPU, Triton compiles a kernel for nearly every new shape."""
        return self.emulated or self.name == "triton"


def _targets():
    for name in ("cpu", "torch", "triton"):
        yield pytest.param(Target(name, "cpu"), id=f"{name}-on-cpu")
    for name in ("cuda", "triton", "torch"):
        yield pytest.param(Target(name, "cuda"), id=f"{name}-on-gpu", marks=pytest.mark.gpu)


def _may_be_absent(target):
    """Only Triton, and on a GPU only below capability 8.0. Any other skip would hide a bad build."""
    return target.name == "triton" and (target.device == "cpu" or torch.cuda.get_device_capability() < (8, 0))


def pytest_configure(config):
    config.addinivalue_line("markers", "sanitize: `make gpu-report` also runs it under compute-sanitizer")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(params=list(_targets()))
def backend(request):
    """Runs the test on each back end, with TF32 off."""
    target = request.param
    reason = backends.unsupported_reason(
        target.name, Workload("loss", torch.device(target.device), torch.float32, (1, 1, 1))
    )
    if reason:
        (pytest.skip if _may_be_absent(target) else pytest.fail)(reason)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False), btrkernels.use_backend(target.name):
        yield target
