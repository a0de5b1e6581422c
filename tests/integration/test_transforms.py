"""`torch.func` and forward-mode AD, against the fused kernels' own gradients."""

import pytest
import torch
from torch import func
from torch.autograd import forward_ad

import btrkernels
from tests.integration.helpers import Segmenter, batch, step, with_random_biases
from tests.ops.parity import assert_close

pytestmark = pytest.mark.filterwarnings("ignore:There is a performance drop")


def as_function(model):
    return lambda parameters, *inputs: func.functional_call(model, parameters, inputs)


def test_grad():
    model, inputs = Segmenter(), batch()
    got = func.grad(as_function(model))(dict(model.named_parameters()), *inputs)
    assert_close(got.values(), step(model, *inputs)[1:])


@pytest.mark.parametrize("compiled", [False, True])
def test_per_sample_gradients(compiled):
    model, (images, labels) = Segmenter(), batch(3, 2, 4)
    per_sample = func.vmap(func.grad(as_function(model)), (None, 0, 0))
    per_sample = torch.compile(per_sample, fullgraph=True, backend="eager") if compiled else per_sample
    got = per_sample(dict(model.named_parameters()), images[:, None], labels[:, None])
    for index in range(3):
        want = step(model, images[index, None], labels[index, None])[1:]
        assert_close([grad[index] for grad in got.values()], want)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_vmap_over_an_ensemble(memory_format):
    layers = [with_random_biases(btrkernels.SC(3, 3, bias=True, wrap=True)) for _ in range(2)]
    x = torch.randn(2, 3, 4, 5).to(memory_format=memory_format)
    got = func.vmap(as_function(layers[0]), (0, None))(func.stack_module_state(layers)[0], x)
    assert_close(got, [layer(x) for layer in layers])


def dual_numbers(function, primals, tangents):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(*map(forward_ad.make_dual, primals, tangents)))


@pytest.mark.parametrize("jvp", [func.jvp, dual_numbers])
@pytest.mark.parametrize("frozen", [False, True])
def test_forward_mode_agrees_with_backward(jvp, frozen):
    model, (images, labels) = Segmenter().requires_grad_(not frozen), batch()
    (gradient,) = torch.autograd.grad(model(images.requires_grad_(), labels), images)
    _, slope = jvp(lambda x: model(x, labels), (images.detach(),), (gradient,))
    assert_close([slope], [gradient.square().sum()])


def test_jacobians_agree_however_they_are_taken():
    layer, x = btrkernels.MSC(2, 3), torch.randn(1, 2, 3, 2)
    want = torch.autograd.functional.jacobian(layer, x)
    batched = torch.autograd.functional.jacobian(layer, x, vectorize=True)
    assert_close([func.jacrev(layer)(x), func.jacfwd(layer)(x), batched], [want] * 3)


def test_a_bad_label_gives_nan_where_it_cannot_be_read():
    input, target = torch.randn(2, 1, 3, 5), torch.tensor([[[0] * 5], [[7] * 5]])
    gradients, losses = func.vmap(func.grad_and_value(btrkernels.tversky_loss))(input, target)
    assert losses.isnan().tolist() == gradients.flatten(1).isnan().all(1).tolist() == [False, True]


def test_a_named_back_end_says_that_it_cannot():
    with btrkernels.use_backend("cpu"), pytest.raises(RuntimeError, match=r"cannot run under torch\.func"):
        func.vmap(btrkernels.SC(2, 3))(torch.randn(2, 1, 2, 3, 3))


@pytest.mark.parametrize("jvp", [func.jvp, dual_numbers])
def test_a_recorded_graph_never_drops_a_tangent(jvp):
    x = torch.randn(1, 2, 3, 3)
    recorded = torch.export.export(btrkernels.SC(2, 3).requires_grad_(False), (x,)).module()
    with pytest.raises(RuntimeError, match="no forward-mode"):
        jvp(recorded, (x,), (x,))
