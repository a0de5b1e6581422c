"""What only a GPU can show: launches, graphs, streams, devices, whole layers and 64-bit offsets."""

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

import btrkernels
from btrkernels import reference
from btrkernels.backends import auto, probe
from tests.ops.parity import FLOAT32_TOLERANCE, error, run_sweep, sweep_case

pytestmark = pytest.mark.gpu
ONE_FLIP = 5e-3  # what a ReLU within rounding of zero can do to the gradients of these maps


@pytest.fixture(autouse=True)
def _on_the_cuda_back_end(gpu_backend):
    with btrkernels.use_backend("cuda"):
        yield


def training_step(channels=128, device="cuda"):
    """A function of an input that returns a loss and its gradients, and an input for it."""
    layer = btrkernels.MSC(channels).to(device, torch.float16)
    target = torch.randint(channels, (2, 6, 40), device=device)
    class_weight = torch.rand(channels).tolist()  # on the host, where a graph cannot go back for it

    def step(x):
        x = x.detach().requires_grad_()
        loss = btrkernels.tversky_loss(layer(x), target, class_weight=class_weight)
        return [loss.detach(), *torch.autograd.grad(loss * 4096, [x, *layer.parameters()])]

    return step, torch.randn(2, channels, 6, 40, device=device).half()


def test_launches_do_not_grow_with_the_map():
    layer, counts = btrkernels.SC(128).cuda().half(), []
    for size in ((36, 100), (72, 100), (36, 200)):
        x = torch.randn(8, 128, *size, device="cuda").half().requires_grad_()
        leaves = [x, *layer.parameters()]
        torch.autograd.grad(layer(x), leaves, x)
        torch.cuda.synchronize()
        with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as trace:
            torch.autograd.grad(layer(x), leaves, x)
            torch.cuda.synchronize()
        kernels = [event.name for event in trace.events() if event.device_type.name == "CUDA"]
        assert sum("resident_pass" in name for name in kernels) == 8
        counts.append(len(kernels))
    assert counts == counts[:1] * 3


@pytest.mark.parametrize("channels", [128, 1024])
def test_a_graph_replays_on_new_input(channels):
    step, x = training_step(channels)
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step(x)
    with torch.cuda.graph(graph, stream=stream):
        results = step(x)
    for _ in range(3):
        x.normal_()
        graph.replay()
        assert all(map(torch.equal, results, step(x)))


def test_it_runs_on_the_callers_stream():
    step, source = training_step()
    want, x = step(source), torch.zeros_like(source)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)  # A kernel on any other stream would find zeros.
        got = step(x.copy_(source))
    torch.cuda.synchronize()
    assert all(map(torch.equal, got, want))


@pytest.mark.parametrize("name", ["cuda", "auto"])
def test_it_never_syncs_and_the_probe_is_not_blamed_for_doing_so(name, monkeypatch):
    monkeypatch.setattr(probe, "_passed", {})
    monkeypatch.setattr(auto, "_choices", {})
    step, x = training_step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        with btrkernels.use_backend(name):
            step(x)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert list(probe._passed.values()) == [True] * 3 * (name == "auto")  # the line, the X and the loss


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_it_runs_on_the_tensors_device():
    step, x = training_step(device="cuda:1")
    got = step(x)
    assert torch.cuda.current_device() == 0
    with torch.cuda.device(1):
        assert all(map(torch.equal, got, step(x)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize(("direction", "kernel"), [("right", "line"), ("up", "x")])
@pytest.mark.parametrize(
    "shape", [(1, 128, 36, 100), (8, 128, 36, 100), (70, 128, 6, 36), (4, 1024, 6, 75)], ids=str
)
def test_whole_layers_are_as_accurate_as_eager(shape, direction, kernel, dtype):
    case = [tensor.to(dtype) for tensor in sweep_case(shape, 9, kernel, bias=True)]
    want = run_sweep(reference.sweep, case, direction, "cuda", torch.float64, kernel=kernel)
    got = run_sweep(btrkernels.sweep, case, direction, "cuda", dtype, kernel=kernel)
    eager = run_sweep(reference.sweep, case, direction, "cuda", dtype, kernel=kernel)
    assert error(got[0], want[0]) < max(2 * error(eager[0], want[0]), FLOAT32_TOLERANCE)
    for ours, theirs, exact in zip(got[1:], eager[1:], want[1:], strict=True):
        assert error(ours, exact) < 2 * error(theirs, exact) + ONE_FLIP


def test_offsets_past_32_bits():
    if torch.cuda.mem_get_info()[0] < 12e9:
        pytest.skip("needs 12 GB")
    x = torch.zeros(1100, 4, 4096, 128, dtype=torch.float16, device="cuda").permute(0, 3, 1, 2)
    assert x[-1].storage_offset() > 2**31
    x[-1].normal_()
    weight = torch.randn(128, 128, 3, device="cuda").half() / 50
    got = btrkernels.sweep(x, weight, "down")[-1:]
    assert error(got, reference.sweep(x[-1:].double(), weight.double(), "down")) < 2e-3
