"""The largest inputs that the kernels take, and the reasons they give for the rest."""

import pytest
import torch

import btrkernels
from btrkernels.backends.base import Workload
from btrkernels.backends.triton import BACKEND, devices, launch, runs, sweep_kernels
from btrkernels.stencil import make_stencil
from tests.ops import parity
from tests.ops.loss_parity import run_loss
from tests.ops.parity import error, run_sweep, sweep_case

FAR = 2**31  # elements; on the CPU, memory that is never touched costs nothing


def test_sweeps_reach_past_32_bit_offsets(backend, monkeypatch):
    """The maps of a small sweep are moved to the end of buffers that hold FAR elements before them."""
    channels = 16
    case = sweep_case((1, channels, 3, 4), 3, "x", bias=True)
    want = run_sweep(btrkernels.sweep, case, "down", backend.device, torch.float16, kernel="x")
    run = launch.run

    def run_far(kernel, grid, *arguments, **named):
        if kernel is sweep_kernels.pack_weight:
            return run(kernel, grid, *arguments, **named)
        bound, tails = dict(zip(kernel.arg_names, arguments, strict=False)), {}
        bound["origin"] += FAR // channels
        for name in bound.keys() & {"start", "state", "out", "mask", "dz", "x", "y"}:
            if bound[name] is not None:
                flat = bound[name].permute(0, 2, 3, 1).view(-1)
                bound[name] = flat.new_empty(FAR // channels * bound[name].shape[1] + len(flat))
                tails[name] = flat, bound[name][-len(flat) :].copy_(flat)
        run(kernel, grid, *bound.values(), **named)
        for name in tails.keys() & {"state", "out", "mask"}:
            tails[name][0].copy_(tails[name][1])
        return None

    monkeypatch.setattr(launch, "run", run_far)
    got = run_sweep(btrkernels.sweep, case, "down", backend.device, torch.float16, kernel="x")
    assert all(map(torch.equal, got, want))


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_losses_reach_past_32_bit_offsets(backend, axis):
    """Every stride fits 32 bits, and twice one of them does not."""
    dense = [torch.rand(3, 3, 3, device=backend.device).half() for _ in range(2)]
    strides = [FAR // 2 if place == axis else 3**place for place in range(3)]
    far = [t.new_empty_strided(t.shape, strides).copy_(t) for t in dense]
    got, want = (
        run_loss(btrkernels.tversky_loss, *pair, backend.device, activation="softmax")
        for pair in (far, dense)
    )
    parity.assert_close(got[:1], want[:1])
    parity.assert_close(got[1:], want[1:], torch.finfo(torch.float16).eps)


def test_the_longest_kernel_works_and_a_longer_one_is_refused(backend):
    x, weight, _, _ = sweep_case((1, 1, 2, 16), runs.MAX_TAPS)
    got = btrkernels.sweep(x.to(backend.device), weight.to(backend.device), "down", wrap=True)
    assert error(got, btrkernels.reference.sweep(x, weight, "down", wrap=True)) < parity.FLOAT32_TOLERANCE
    with pytest.raises(RuntimeError, match="at most 255 taps, got 257"):
        btrkernels.sweep(x.to(backend.device), torch.zeros(1, 1, 257, device=backend.device), "down")


@pytest.mark.parametrize(("batch", "channels", "served"), [(1, 16, True), (2, 1, False), (1, 17, False)])
def test_more_pixels_or_tiles_than_it_can_number_are_refused(backend, batch, channels, served):
    stencil = make_stencil("down", "line", 3, False, False)
    shape = (batch, channels, 2**15, 2**15)
    reason = BACKEND.unsupported_reason(
        Workload("sweep", torch.device(backend.device), torch.float16, shape, stencil)
    )
    assert reason is None if served else str(shape) in reason


@pytest.mark.parametrize("capability", [(7, 0), (7, 5)])
def test_cards_before_ampere_are_refused(monkeypatch, capability):
    monkeypatch.setattr(devices, "INTERPRETED", False)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    reason = devices.unsupported_reason.__wrapped__(torch.device("cuda:0"))
    assert "8.0 or later, and cuda:0 has {}.{}".format(*capability) in reason


def test_a_triton_that_cannot_launch_is_refused_in_one_line(backend, monkeypatch):
    def launch_without_a_compiler(steps):
        raise RuntimeError("Failed to find C compiler.\nPlease specify one.")

    monkeypatch.setattr(devices, "trial", {(1,): launch_without_a_compiler})
    reason = devices.unsupported_reason.__wrapped__(torch.device(backend.device))
    assert "Failed to find C compiler. Please specify one." in reason
