"""The C++ losses in each build, and on several threads."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import btrkernels
from btrkernels.backends.cpu import INSTRUCTION_SETS, Cpu
from btrkernels.backends.loss_contract import LossTerms
from tests.ops.loss_parity import check_loss
from tests.ops.test_cpu_kernels import CPU, each_build, kernels
from tests.ops.test_loss import loss_cases


@each_build
def test_the_loss(instruction_set):
    @given(loss_cases(), st.integers(1, 3))
    def check(case, threads):
        with kernels(instruction_set, threads=threads):
            check_loss(CPU, case[0], case[1], **case[2])

    check()


@each_build
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_conversions_are_exact(instruction_set, dtype):
    """With alpha = 1 and no labels, E is the probability read, and its gradient is the factor written."""
    backend = Cpu(instruction_set)
    terms = LossTerms("none", 1.0, 0.0, False, True, None)
    every = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype).float()
    every = every[~((every != 0) & (every.abs() < 1e-36))]  # float32's own denormals are flushed
    p = every[(every >= 0) & (every <= 1)].to(dtype).view(-1, 1, 1)
    assert torch.equal(backend.tversky_sums(p, torch.zeros_like(p), terms)[:, 0, 1], p.flatten().float())

    factors = torch.cat([every, (every[1:] + every[:-1]) / 2, every * 1.0003, every * 3])
    factors = factors[~factors.isinf()].view(-1, 1, 1)
    p = torch.zeros_like(factors, dtype=dtype)
    got = backend.tversky_gradient(p, p, torch.nn.functional.pad(factors, (1, 1)), terms)
    torch.testing.assert_close(got, factors.to(dtype), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("classes", [1, 3])
def test_a_loss_of_many_blocks(classes):
    target = torch.randint(max(classes, 2), (3, 100_003))
    with kernels(next(iter(INSTRUCTION_SETS)), threads=2):
        check_loss(CPU, torch.randn(3, classes, 100_003), target, per_image=True)


@each_build
@pytest.mark.parametrize(("classes", "bad"), [(1, -1), (1, 2), (1, torch.nan), (3, -1), (3, 0.5), (3, 3)])
def test_float_labels_read_in_place_are_checked(instruction_set, classes, bad):
    logits, target = torch.randn(2, classes, 1024), torch.randint(2, (2, 1024)).float()
    with kernels(instruction_set):
        check_loss(CPU, logits, target)
        target[1, 700] = bad
        with pytest.raises(ValueError, match="target holds the value"):
            btrkernels.tversky_loss(logits, target)
