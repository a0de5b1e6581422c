"""`torch.compile` over a layer and a loss."""

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import btrkernels
from tests.integration.helpers import Segmenter, batch, step
from tests.ops.parity import assert_close


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_one_inductor_graph_serves_every_size(device):
    layer, loss = btrkernels.ESC(4, 3, bias=True).to(device), btrkernels.ModifiedFocalTverskyLoss()

    def forward(x, labels):
        return loss(layer(x), labels)

    compiled = torch.compile(forward, fullgraph=True, dynamic=True)
    for index, (count, height, width) in enumerate([(2, 5, 6), (3, 9, 7), (5, 2, 40)]):
        x = torch.randn(count, 4, height, width, device=device)
        labels = torch.randint(4, (count, height, width), device=device)
        with torch.compiler.set_stance("fail_on_recompile" if index else "default"):
            got = step(layer, x, labels, forward=compiled)
        assert_close(got, step(layer, x, labels, forward=forward))


def test_every_loss_option_compiles():
    options = {"per_image": True, "include_background": False, "class_weight": [1.0, 2.0, 3.0]}
    input, target = torch.randn(2, 3, 9, requires_grad=True), torch.randint(3, (2, 9))
    for loss in (btrkernels.TverskyLoss(**options), lambda *args: btrkernels.tversky_loss(*args, **options)):
        got, want = (
            torch.compile(loss, fullgraph=True, dynamic=True, backend="aot_eager")(input, target),
            loss(input, target),
        )
        assert_close([got, *torch.autograd.grad(got, input)], [want, *torch.autograd.grad(want, input)])


def test_checkpointing_and_autocast_compile():
    layer, x = btrkernels.SC(4, 3, skip_last=True), torch.randn(2, 4, 5, 6)

    def forward(x):
        with torch.autocast("cpu", torch.bfloat16):
            return checkpoint(layer, x, use_reentrant=False).float().square().sum()

    compiled = torch.compile(forward, fullgraph=True, backend="aot_eager")
    assert_close(step(layer, x, forward=compiled), step(layer, x, forward=forward))


@pytest.mark.parametrize("interruption", ["graph break", "disabled layer"])
def test_a_training_step_that_is_only_partly_compiled(interruption):
    model, inputs = Segmenter(), batch()
    want = step(model, *inputs)
    if interruption == "graph break":
        model.context.up.register_forward_hook(lambda *_: torch._dynamo.graph_break())
    else:
        model.context.forward = torch.compiler.disable(model.context.forward)
    assert_close(torch.compile(step, backend="aot_eager")(model, *inputs), want)


def test_a_bad_label_is_still_caught():
    input, target = torch.randn(2, 3, 9), torch.full((2, 9), 7)
    compiled = torch.compile(btrkernels.tversky_loss, fullgraph=True, backend="aot_eager")
    with pytest.raises(ValueError, match="target holds the value 7"):
        compiled(input, target)
    with btrkernels.use_backend("reference"):
        assert compiled(input, target).isnan()
