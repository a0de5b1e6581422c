"""What only a GPU can show: full-size launches, streams, devices and graphs."""

import pytest
import torch

import btrkernels
from tests.ops.loss_parity import run_loss
from tests.ops.parity import run_sweep, sweep_case

pytestmark = pytest.mark.gpu
SHAPES = [(1, 128, 36, 100), (8, 128, 36, 100), (4, 512, 12, 75), (64, 24, 20, 300), (16, 131, 12, 100)]


def training_step(shape, kernel, device="cuda"):
    """A function that runs every kernel once, on operands that are already on the device."""
    case = [t.to(device, torch.float16) for t in sweep_case(shape, 9, kernel, bias=True)]
    target = torch.randint(shape[1], (shape[0], *shape[2:])).to(device)

    def step():
        results = run_sweep(btrkernels.sweep, case, "down", device, torch.float16, kernel=kernel)
        return results + run_loss(btrkernels.tversky_loss, results[0], target, device, scale=1024)

    return step


@pytest.mark.parametrize("kernel", ["line", "x"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_graph_replays_repeat_bit_for_bit(backend, shape, kernel):
    step = training_step(shape, kernel)
    want = step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # fails on a host sync, and misses a launch on another stream
        got = step()
    for _ in range(100):
        graph.replay()
        assert all(map(torch.equal, got, want))


def test_launches_that_share_the_card_do_not_wait_for_each_other(backend):
    step = training_step((64, 128, 12, 100), "x")
    want = step()
    torch.cuda.synchronize()
    results = []
    for _ in range(8):
        with torch.cuda.stream(torch.cuda.Stream()):
            results.append(step())
    torch.cuda.synchronize()
    assert all(all(map(torch.equal, got, want)) for got in results)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_tensors_need_not_be_on_the_current_device(backend):
    step = training_step(SHAPES[0], "x", "cuda:1")
    with torch.cuda.device(1):
        want = step()
    with torch.cuda.device(0):
        assert all(map(torch.equal, step(), want))
