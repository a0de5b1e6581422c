"""What each private name of torch means, so that a new release cannot change it unnoticed."""

import re
from pathlib import Path

import pytest
import torch
from torch import distributed as dist
from torch.autograd import forward_ad
from torch.utils.flop_counter import FlopCounterMode

import btrkernels
from btrkernels import torch_internals as internals


def seen_in_backward(look, **options):
    seen, x = [], torch.ones(2, requires_grad=True)
    y = x * 2
    y.grad_fn.register_prehook(lambda grads: seen.append(look(grads[0])))
    torch.autograd.grad(y, x, torch.ones(3, 2) if options else torch.ones(2), **options)
    return seen[0]


def test_no_other_module_uses_a_private_name():
    package = Path(btrkernels.__file__).parent
    private = re.compile(r"\b(?:torch|dist|forward_ad|fx|nn)(?:\.\w+)*\._[A-Za-z]\w*")
    found = {
        path.name: names
        for path in package.rglob("*.py")
        if path.name != "torch_internals.py" and (names := private.findall(path.read_text("utf-8")))
    }
    assert not found


def test_transforms():
    def both(_=None):
        return torch.tensor([internals.under_transform(), internals.under_forward_ad()])

    assert both().tolist() == [False, False]
    assert torch.func.vmap(both)(torch.ones(1)).tolist() == [[True, False]]
    with forward_ad.dual_level():
        assert both().tolist() == [True, True]


def test_watchers():
    assert not internals.operators_are_watched()
    for watcher in (FlopCounterMode(display=False), torch.profiler.profile()):
        with watcher:
            assert internals.operators_are_watched()


def test_flop_registries():
    assert internals.active_flop_registries() == []
    with FlopCounterMode(display=False) as counter:
        (registry,) = internals.active_flop_registries()
        registry[torch.ops.aten.neg] = lambda *_, **__: 7
        torch.ones(1).neg()
    assert counter.get_total_flops() == 7


def test_batched_gradients():
    assert not seen_in_backward(internals.is_batched_gradient)
    assert seen_in_backward(internals.is_batched_gradient, is_grads_batched=True)


def test_backward_passes():
    passes = {seen_in_backward(lambda _: internals.backward_pass()) for _ in range(2)}
    assert internals.backward_pass() == internals.NOT_IN_BACKWARD
    assert len(passes - {internals.NOT_IN_BACKWARD}) == 2


def test_node_numbers():
    assert internals.running_node_number() is None
    expected = internals.next_node_number()
    assert seen_in_backward(lambda _: internals.running_node_number()) == expected


def test_versions():
    tensor = torch.ones(1)
    before = internals.version(tensor)
    tensor.detach().neg_()
    assert internals.version(tensor) != before
    with torch.inference_mode():
        assert internals.version(torch.ones(1)) is None


@pytest.mark.skipif(torch.__version__ < "2.8", reason="its scan has another signature, and no ONNX form")
def test_scan():
    def step(total, value, factor):
        return total + value, total * factor

    total, outputs = internals.scan(step, [torch.zeros(1)], [torch.ones(3, 1)], (torch.tensor(2.0),))
    assert (total.tolist(), outputs.tolist()) == ([3], [[0], [2], [4]])


def test_process_groups():
    from torch.testing._internal.distributed.fake_pg import FakeStore

    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
    try:
        assert internals.process_group_named(dist.group.WORLD.group_name) is dist.group.WORLD
    finally:
        dist.destroy_process_group()


@pytest.mark.gpu
def test_raw_streams():
    with torch.cuda.stream(stream := torch.cuda.Stream(0)):
        assert internals.raw_cuda_stream(0) == stream.cuda_stream


@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward", "full_backward_pre"])
def test_hooks(kind):
    module = torch.nn.Identity()
    for holder, name in ((module, "register"), (torch.nn.modules.module, "register_module")):
        with getattr(holder, f"{name}_{kind}_hook")(lambda *_: None):
            assert internals.has_hooks(module)
        assert not internals.has_hooks(module)
