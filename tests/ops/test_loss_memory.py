"""What the loss allocates."""

import ctypes
import mmap
import platform
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import btrkernels
from btrkernels import backends
from btrkernels.backends.cpu import BACKEND, recycling
from btrkernels.loss_options import LossOptions


class LargeAllocations(TorchDispatchMode):
    def __init__(self, elements):
        super().__init__()
        self.elements, self.storages = elements, {}

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result.numel() >= self.elements and not operator.is_view:
            self.storages[result.untyped_storage().data_ptr()] = result
        return result


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("classes", [1, 3])
def test_the_loss_allocates_only_the_gradient(classes, memory_format, dtype):
    logits = torch.randn(2, classes, 20, 30).to(dtype, memory_format=memory_format).requires_grad_()
    target = torch.randint(max(classes, 2), (2, 20, 30))
    with LargeAllocations(target.numel()) as around_the_kernels:
        torch.autograd.grad(btrkernels.tversky_loss(logits, target), logits)
    assert len(around_the_kernels.storages) == 1

    operands, options = (logits.detach(), target[:, None]), LossOptions(activation="sigmoid")
    with LargeAllocations(target.numel()) as inside_them:
        _, slopes = BACKEND.tversky_loss(*operands, None, options)
        BACKEND.tversky_gradient(*operands, slopes, torch.ones(()), options)
    assert len(inside_them.storages) == 1


@pytest.mark.parametrize("name", ["cpu", "torch"])
def test_upsampling_allocates_nothing_of_the_full_size(name, monkeypatch):
    monkeypatch.setattr("btrkernels.backends.portable.losses.BAND_ELEMENTS", 1)
    logits, target = torch.randn(1, 3, 16, 8), torch.randint(3, (1, 1, 64, 32))
    options, kernels = LossOptions(activation="softmax", cross_entropy=1, upsample=True), backends.load(name)
    with LargeAllocations(target.numel() // 2) as watch:
        _, slopes = kernels.tversky_loss(logits, target, None, options)
        kernels.tversky_gradient(logits, target, slopes, torch.ones(()), options)
    assert watch.storages.keys() <= {target.untyped_storage().data_ptr()}


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="reads glibc's and Linux's counts")
def test_threads_keep_no_scratch_memory():
    def resident_bytes():
        ctypes.CDLL(None).malloc_trim(0)
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    logits, target, threads = torch.randn(1, 1000, 64), torch.zeros(1, 64, dtype=torch.int64), 16
    done, measured = threading.Barrier(threads + 1), threading.Event()

    def work():
        for classes in range(300, 1001, 20):
            btrkernels.tversky_loss(logits[:, :classes], target)
        done.wait()
        measured.wait()

    with ThreadPoolExecutor(threads) as pool:
        before = resident_bytes()
        for _ in range(threads):
            pool.submit(work)
        try:
            done.wait(timeout=120)
            growth = resident_bytes() - before
        finally:
            measured.set()
    assert growth < threads * (3 << 20)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_a_large_gradient_s_memory_is_reused_only_when_every_view_is_gone(memory_format):
    logits = torch.randn(2, 2, 512, 512).to(memory_format=memory_format).requires_grad_()
    target = torch.randint(2, (2, 512, 512))

    def gradient(scale):
        return torch.autograd.grad(scale * btrkernels.tversky_loss(logits, target), logits)[0]

    view = gradient(1)[0]
    address, values, second = view.data_ptr(), view.clone(), gradient(2)
    assert torch.equal(view, values) and torch.equal(second[0], 2 * values)
    assert second.stride() == logits.stride()
    del view
    third = gradient(4)
    assert third.data_ptr() == address and torch.equal(third, 2 * second)


def test_the_process_keeps_a_bounded_number_of_bytes():
    for mebibytes in range(20, 200, 10):
        recycling.empty_like(torch.empty(mebibytes << 18))
        assert recycling.kept_bytes() <= recycling.KEPT_BYTES
