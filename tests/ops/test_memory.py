"""What the layers keep for backward."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch

import btrkernels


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
