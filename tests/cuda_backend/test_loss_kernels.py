"""Each path through the losses' kernels, emulated and on a GPU."""

import pytest
import torch

from btrkernels.backends.loss_contract import LossTerms
from btrkernels.backends.portable import BACKEND as PORTABLE
from tests.cuda_backend.cases import measure


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
def test_every_path_of_the_loss_matches_the_oracle(make_backend, dtype):
    result = measure(make_backend(), None, dtype)
    assert result.passed, result


def test_repeats_of_the_loss_agree_to_the_bit(make_backend):
    backend = make_backend()
    pixels, repeats = (200_000, 200) if backend.device_type == "cuda" else (3000, 2)
    input = torch.randn(4, 3, pixels, device=backend.device_type)
    terms = LossTerms("softmax", 0.1, 0.9, True, False, None)
    sums = torch.stack([backend.tversky_sums(input, input.argmin(1), terms) for _ in range(repeats)])
    assert (sums == sums[0]).all()


@pytest.mark.parametrize("gamma", [1.0, 0.75])
@pytest.mark.parametrize("weights_shape", [None, (), (6,)], ids=str)
def test_the_algebra_is_the_portable_one(make_backend, weights_shape, gamma):
    backend = make_backend()
    sums = 100 * torch.rand(100, 7, 3, device=backend.device_type)  # more than a block's threads
    sums[::3, :, 1] = sums[::2, :, 0] = 0
    weights = 0.5 if weights_shape is None else torch.rand(weights_shape, device=sums.device)
    want_slopes = sums.double()
    want = PORTABLE.tversky_algebra(want_slopes[:, 1:], weights, gamma, 0.0)
    got = backend.tversky_algebra(sums[:, 1:], weights, gamma, 0.0)
    torch.testing.assert_close((got.double(), sums.double()), (want, want_slopes), rtol=1e-5, atol=0)
