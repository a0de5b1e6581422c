"""What the layers keep for backward, and what they allocate."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import pytest
import torch

import btrkernels
from btrkernels.backends.cpu import recycling


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(("layer", "sweeps"), [(btrkernels.SC, 4), (btrkernels.ESC, 8), (btrkernels.MSC, 4)])
def test_a_layer_keeps_only_each_output_and_one_bit(layer, sweeps, memory_format):
    layer, x = layer(32), torch.randn(2, 32, 9, 11).to(memory_format=memory_format).requires_grad_()
    kept = {}

    def note(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        layer(x)
    total = sum(tensor.untyped_storage().nbytes() for tensor in kept.values())
    assert total - sum(weight.nbytes for weight in layer.parameters()) == sweeps * (x.nbytes + x.numel() // 8)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.skipif(
    "libasan" in os.environ.get("LD_PRELOAD", ""), reason="the sanitizer holds on to freed memory"
)
def test_the_scratch_memory_that_sweeps_keep_is_bounded_for_the_process():
    x, weight = torch.randn(1, 1024, 2, 3), torch.randn(1024, 1024, 9)  # 36 MiB of packed weights

    def resident_mib():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20

    with ExitStack() as threads:
        before = resident_mib()
        for _ in range(8):
            threads.enter_context(ThreadPoolExecutor(1)).submit(btrkernels.sweep, x, weight, "down").result()
        assert resident_mib() - before < 128


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_without_gradients_sweeps_take_turns_in_two_maps_and_make_no_mask(dtype):
    layer, addresses = btrkernels.ESC(16, 3).to(dtype), set()
    x = torch.randn(1, 16, 128, 256, dtype=dtype).to(memory_format=torch.channels_last)
    want = layer(x).detach().clone()
    if not btrkernels.backends.load("cpu").takes(dtype):
        pytest.skip("the maps are converted")
    for sweep in layer.children():
        sweep.register_forward_hook(lambda _, __, y: addresses.add(y.data_ptr()))
    with torch.no_grad(), mock.patch("btrkernels.backends.cpu.sweeps.empty_mask", side_effect=AssertionError):
        assert all(torch.equal(layer(x), want) for _ in range(2))
    assert len(addresses) == 2


def test_an_output_that_is_still_held_is_never_reused():
    layer, x = btrkernels.SC(16, 3), torch.randn(1, 16, 128, 128)
    with torch.inference_mode():
        view = layer(x)[0, 1]
    values = view.clone()
    for scale in (2, 3):
        layer(scale * x).sum().backward()
    assert torch.equal(view, values)


def test_many_blocks_of_one_size_stay_within_the_bound():
    like = torch.empty(recycling.KEPT_BYTES // 3, dtype=torch.uint8)
    blocks = [recycling.empty_like(like) for _ in range(5)]
    del blocks
    assert recycling.kept_bytes() == 3 * like.nbytes
