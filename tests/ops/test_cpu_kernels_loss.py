"""The C++ losses in each build, and on several threads."""

from itertools import product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import btrkernels
from btrkernels.backends import parity
from btrkernels.backends.base import Workload
from btrkernels.backends.cpu import INSTRUCTION_SETS, Cpu
from btrkernels.backends.loss_contract import LossVariant
from btrkernels.loss_options import LossOptions
from tests.ops.loss_parity import check_loss, run_loss
from tests.ops.test_cpu_kernels import CPU, each_build, kernels
from tests.ops.test_loss import loss_cases
from tests.ops.test_loss_upsampling import upsampled_cases


@each_build
def test_the_loss(instruction_set):
    @given(loss_cases() | upsampled_cases(), st.integers(1, 3))
    def check(case, threads):
        with kernels(instruction_set, threads=threads):
            check_loss(CPU, case[0], case[1], **case[2])

    check()


@each_build
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_conversions_are_exact(instruction_set, dtype):
    """With alpha = 1 and no labels, E is the probability read, and its gradient is the factor written."""
    backend = Cpu(instruction_set)
    options = LossOptions(alpha=1.0, beta=0.0, activation="none", per_image=True)
    every = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype).float()
    every = every[~((every != 0) & (every.abs() < 1e-36))]  # float32's own denormals are flushed
    p = every[(every >= 0) & (every <= 1)].to(dtype).view(-1, 1, 1)
    assert torch.equal(backend.tversky_sums(p, torch.zeros_like(p), options)[:, 0, 1], p.flatten().float())

    factors = torch.cat([every, (every[1:] + every[:-1]) / 2, every * 1.0003, every * 3])
    factors = factors[~factors.isinf()].view(-1, 1, 1)
    p = torch.zeros_like(factors, dtype=dtype)
    got = backend.tversky_gradient(p, p, torch.nn.functional.pad(factors, (1, 2)), torch.ones(()), options)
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


@each_build
def test_threads_share_an_upsampled_image_without_changing_a_bit(instruction_set):
    input, target = torch.randn(2, 5, 11, 40), torch.randint(5, (2, 50, 170))
    runs = []
    for threads in (1, 2, 5):
        with kernels(instruction_set, threads=threads):
            runs.append(run_loss(btrkernels.cross_entropy, input, target, upsample=True)[1])
    assert all(torch.equal(run, runs[0]) for run in runs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_right_kernels_pass_the_first_use_check_of_any_variant(dtype):
    flags, labels = (False, True), ("mask", "class map", "planes")
    for fields in product(
        ("sigmoid", "softmax", "none"), labels, (torch.bool, torch.int8, dtype), flags, flags
    ):
        if fields[:2] != ("softmax", "mask"):
            work = Workload("loss", torch.device("cpu"), dtype, (1, 1, 1), variant=LossVariant(*fields))
            assert (result := parity.measure(Cpu(), work)).passed, (fields, result)
