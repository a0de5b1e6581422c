import os
import sysconfig
from functools import partial

import pytest
import torch

from btrkernels import backends
from btrkernels.backends import cuda
from tests.cuda_backend import emulator


@pytest.fixture(autouse=True, scope="module")
def _with_this_environments_cmake_and_ninja():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
        yield


@pytest.fixture(autouse=True)
def _without_tf32():
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield


@pytest.fixture
def gpu_backend():
    backend = backends.load("cuda")
    if isinstance(backend, str):
        pytest.fail(backend)
    return backend


@pytest.fixture(params=["sm70", "sm80", pytest.param("gpu", marks=pytest.mark.gpu)])
def make_backend(request):
    """Makes the back end, given a card's limits: emulated for each code path, then on a GPU."""
    if request.param == "gpu":
        return partial(cuda.Cuda, request.getfixturevalue("gpu_backend").kernels)
    return partial(emulator.backend, int(request.param[2:]))
