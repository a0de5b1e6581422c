import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import btrkernels
from btrkernels.models import DeepLabV3Plus
from btrkernels.models.networks.deeplab import ASPP

TINY = {"backbone": "test_resnet", "context": None, "width": 16}
LAYERS = {"sc": btrkernels.SC, "esc": btrkernels.ESC, "msc": btrkernels.MSC}


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    return DeepLabV3Plus(backbone="resnet18").to(memory_format=torch.channels_last)


def sweep_layers(network):
    return [module for module in network.modules() if isinstance(module, tuple(LAYERS.values()))]


@pytest.mark.parametrize("size", [(70, 121), (8, 8)])
def test_a_batch_of_one_trains_every_parameter(network, size):
    network.train().zero_grad()
    logits = network(torch.rand(1, 1, *size))
    btrkernels.ModifiedTverskyLoss()(logits, torch.rand(1, 1, *size) > 0.9).backward()
    assert all(weight.grad.isfinite().all() for weight in network.parameters())
    assert all(weight.grad.any() for weight in network.context.parameters())


@settings(max_examples=8)
@given(st.integers(1, 70), st.integers(1, 70))
def test_logits_have_the_size_of_any_input(network, height, width):
    with torch.no_grad():
        assert network.eval()(torch.rand(1, 1, height, width)).shape == (1, 1, height, width)


@pytest.mark.parametrize("size", [(70, 121), (700, 1200)])
def test_logits_of_awkward_and_whole_records(network, size):
    with torch.no_grad():
        logits = network.eval()(torch.rand(1, 1, *size))
    assert logits.shape == (1, 1, *size)
    assert logits.isfinite().all()


def test_logits_are_not_stretched_to_fit_an_odd_size(network):
    image = torch.rand(1, 1, 48, 64)
    image[..., 37:, :] = image[..., 53:] = 0
    with torch.no_grad():
        torch.testing.assert_close(network.eval()(image[..., :37, :53]), network(image)[..., :37, :53])


@pytest.mark.parametrize("context", [None, "sc", "esc"])
def test_each_context_with_several_channels_and_classes(context):
    network = DeepLabV3Plus(3, 4, backbone="resnet10t", context=context, context_channels=16)
    assert [type(layer) for layer in sweep_layers(network)] == ([LAYERS[context]] if context else [])
    assert network(torch.rand(2, 3, 33, 40)).shape == (2, 4, 33, 40)


@pytest.mark.parametrize(("options", "width"), [({}, 128), ({"context_channels": None}, 2048)])
def test_the_default_is_the_papers_network(options, width):
    with torch.device("meta"):
        network = DeepLabV3Plus(**options)
    (layer,) = sweep_layers(network)
    assert isinstance(layer, btrkernels.MSC)
    assert layer.down.channels == width
    assert network.backbone.feature_info.reduction()[-1] == 16
    assert len(network.backbone.layer3) == 23


def test_fused_and_reference_steps_agree(network):
    images, labels = torch.rand(2, 1, 64, 48), torch.rand(2, 1, 64, 48) > 0.9

    def loss_and_gradients(backend):
        with btrkernels.use_backend(backend):
            loss = btrkernels.ModifiedTverskyLoss()(network.train()(images), labels)
            gradients = torch.autograd.grad(loss, list(sweep_layers(network)[0].parameters()))
        return loss, torch.cat([gradient.flatten() for gradient in gradients])

    (loss, gradients), (want_loss, want) = loss_and_gradients("cpu"), loss_and_gradients("reference")
    torch.testing.assert_close(loss, want_loss)
    assert (gradients - want).norm() < 1e-2 * want.norm()  # a flipped ReLU in the decoder moves them all


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backbone": "resnet19"}, "resnet19"),
        ({"backbone": "hf-hub:someone/model"}, "must name a timm model"),
        ({"backbone": "vit_tiny_patch16_224"}, "at stride 16"),
        ({"backbone": "resnet18", "context": "scnn"}, "context must be .* not 'scnn'"),
        (TINY | {"head": "shuffle"}, "head must be one of .* not 'shuffle'"),
        (TINY | {"head": "track-fit", "classes": 3}, "one output, not 3"),
        (TINY | {"prior": 1.0}, "prior must lie between"),
        (TINY | {"width": 0}, "width must be at least 1"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with torch.device("meta"), pytest.raises(ValueError, match=message):
        DeepLabV3Plus(**options)


@pytest.mark.parametrize(("head", "classes"), [("subpixel", 3), ("track-fit", 1)])
@pytest.mark.parametrize("size", [(37, 53), (1, 3)])
def test_a_full_size_head_trains_at_any_size(head, classes, size):
    network = DeepLabV3Plus(1, classes, head=head, aspp=False, **TINY)
    logits = network(torch.rand(1, 1, *size))
    assert logits.shape == (1, classes, *size)
    logits.sum().backward()
    assert all(weight.grad.isfinite().all() for weight in network.parameters())
    assert not any(isinstance(module, ASPP) for module in network.modules())


@pytest.mark.parametrize(("head", "classes"), [("bilinear", 1), ("subpixel", 3), ("track-fit", 1)])
def test_each_class_but_the_background_starts_at_the_prior(head, classes):
    logits = DeepLabV3Plus(1, classes, head=head, prior=0.01, **TINY)(torch.rand(2, 1, 48, 48))
    targets = logits.sigmoid() if classes == 1 else logits.softmax(1)[:, 1:]
    assert all(0.005 < target.median() < 0.02 for target in targets.unbind(1))


def test_the_subpixel_head_can_mark_a_single_column_of_each_cell():
    network = DeepLabV3Plus(head="subpixel", **TINY).eval()
    with torch.no_grad():
        network.head[1].weight.zero_()
        network.head[1].bias.fill_(-1)[3::4] = 1
        assert torch.equal(
            network(torch.rand(1, 1, 21, 35))[0, 0] > 0, (torch.arange(35) % 4 == 3).expand(21, 35)
        )
