"""What training loops do around a layer and a loss."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import btrkernels
from tests.integration.helpers import Segmenter, batch, recorded_backends, step
from tests.ops.parity import assert_close, error


def reference_step(model, *inputs):
    with btrkernels.use_backend("reference"):
        return step(model, *inputs)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_with_a_gradient_scaler(dtype, device):
    model, inputs = Segmenter().to(device), [t.to(device) for t in batch(2, 16, 16)]
    want = torch.cat([grad.flatten() for grad in reference_step(model, *inputs)[1:]])
    optimizer, scaler = torch.optim.SGD(model.parameters(), lr=0), torch.amp.GradScaler(device, 1024)
    optimizer.zero_grad()
    with torch.autocast(device, dtype):
        loss = model(*inputs)
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    got = torch.cat([p.grad.flatten() for p in model.parameters()])
    assert loss.dtype == got.dtype == torch.float32
    assert error(got, want) < 0.05


def test_an_overflow_reaches_the_scaler_which_skips_the_step():
    model = Segmenter()
    before = copy.deepcopy(model.state_dict())
    optimizer, scaler = torch.optim.SGD(model.parameters(), lr=1), torch.amp.GradScaler("cpu", 2.0**40)
    with torch.autocast("cpu", torch.float16):
        loss = model(*batch())
    scaler.scale(loss).backward()
    assert not any(p.grad.isfinite().all() for p in model.context.parameters())
    scaler.step(optimizer)
    scaler.update()
    assert scaler.get_scale() == 2.0**39
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_inference_mode_leaves_nothing_that_training_trips_on():
    model, inputs = Segmenter(class_weight=[1, 2, 3]), batch()
    with torch.inference_mode():
        loss = model(*inputs)
        assert copy.deepcopy(model)(*(t.clone() for t in inputs)) == loss
    assert step(model, *inputs)[0] == loss


@pytest.mark.parametrize("name", ["auto", "reference"])
def test_meta_tensors_give_shapes_forward_and_backward(name):
    with torch.device("meta"), btrkernels.use_backend(name):
        model = Segmenter(class_weight=[1, 2, 3])
        loss, *gradients = step(model, *batch())
    assert loss.is_meta
    assert [grad.shape for grad in gradients] == [p.shape for p in model.parameters()]


def test_a_layer_built_on_meta_can_be_filled_later():
    source, x = btrkernels.SC(2, 3, bias=True, skip_last=True), torch.randn(1, 2, 4, 4)
    with torch.device("meta"):
        layer = btrkernels.SC(2, 3, bias=True, skip_last=True)
    layer.to_empty(device="cpu").load_state_dict(source.state_dict())
    assert torch.equal(layer(x), source(x))


def test_a_deep_copy_is_equal_and_independent():
    model, inputs = Segmenter(class_weight=[1, 2, 3]), batch()
    want, clone = step(model, *inputs), copy.deepcopy(model)
    for tensor in (*model.parameters(), *model.buffers()):
        nn.init.ones_(tensor)
    assert all(map(torch.equal, step(clone, *inputs), want))


def test_frozen_weights_cost_no_weight_gradient():
    model, inputs = Segmenter(), batch()
    for part in model.context.children():
        part.weight.requires_grad_(False)
    with recorded_backends(["weight_gradient"]) as used:
        got = step(model, *inputs)
    assert not used
    assert_close(got, reference_step(model, *inputs))


def test_deterministic_mode_repeats_bit_for_bit():
    model, inputs = Segmenter(), batch(3, 20, 70)
    want = step(model, *inputs)
    torch.use_deterministic_algorithms(True)  # which also fills every new tensor with NaN
    try:
        for _ in range(5):
            assert all(map(torch.equal, step(model, *inputs), want))
    finally:
        torch.use_deterministic_algorithms(False)


def test_threads_can_share_a_layer():
    layer = btrkernels.ESC(16)
    maps = [torch.randn(2, 16, 8 + index, 40 - index) for index in range(8)]

    def gradients(x):
        loss = btrkernels.tversky_loss(layer(x), x > 0, activation="sigmoid")
        return torch.autograd.grad(loss, list(layer.parameters()))

    want = [gradients(x) for x in maps]
    with ThreadPoolExecutor(4) as pool:
        for got, expected in zip(pool.map(gradients, maps * 4), want * 4, strict=True):
            assert_close(got, expected)


CHANGES = {
    "in place": lambda weight: weight.detach().neg_(),
    "through data": lambda weight: weight.data.neg_(),
    "through numpy": lambda weight: weight.detach().numpy().__imul__(-1),
}


@pytest.mark.parametrize("change", CHANGES)
def test_changed_weights_are_never_served_stale(change):
    layer, x = btrkernels.MSC(32).eval(), torch.randn(1, 32, 4, 40)
    with torch.no_grad():
        before = layer(x)
        for weight in layer.parameters():
            CHANGES[change](weight)
        got = layer(x)
        with btrkernels.use_backend("reference"):
            assert_close([got], [layer(x)])
    assert error(got, before) > 0.01


def test_weights_changed_before_backward_are_an_error():
    model = Segmenter()
    loss = model(*batch())
    model.context.up.weight.detach().neg_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
