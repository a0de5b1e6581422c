import pytest
import torch

import btrkernels
from tests.conftest import HAS_GPU, Target

pytest.importorskip("triton")


@pytest.fixture(params=[pytest.param("cuda", marks=pytest.mark.gpu) if HAS_GPU else "cpu"])
def backend(request, monkeypatch):
    """The Triton back end on the GPU, or else in the interpreter. Maps that it forgets to fill hold NaN.

    Unlike the parity suite's fixture, it does not skip when Triton refuses to run, so that cannot go unseen.
    """
    from btrkernels.backends.triton import launch

    target = Target("triton", request.param)
    if HAS_GPU and torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("needs compute capability 8.0")
    empty_map = launch.empty_map
    monkeypatch.setattr(launch, "empty_map", lambda like: empty_map(like).fill_(torch.nan))
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False), btrkernels.use_backend("triton"):
        yield target
