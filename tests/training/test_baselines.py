"""SegNeXt and ViT-Adapter. Published sizes are for ADE20K: three channels and 150 classes."""

import itertools

import pytest
import torch
from torch import nn

from btrkernels.models import SegNeXt, ViTAdapter, load_recipe, train
from btrkernels.models.networks import segnext
from btrkernels.models.networks.deformable import DeformableAttention, as_tokens

from .toys import toy_data

WIDE = (64, 128, 320, 512)


def millions(*modules):
    return sum(weight.numel() for module in modules for weight in module.parameters()) / 1e6


# The authors' table gives whole millions, so its larger sizes make the sharper check of the same blocks.
@pytest.mark.parametrize(
    ("stages", "options", "published"),
    [({}, {}, 4), ({"CHANNELS": WIDE, "DEPTHS": (2, 2, 4, 2)}, {}, 14),
     ({"CHANNELS": WIDE, "DEPTHS": (3, 5, 27, 3)}, {"width": 1024}, 49)],
    ids="TSL",
)  # fmt: skip
def test_segnext_has_the_published_number_of_weights(monkeypatch, stages, options, published):
    for name, value in stages.items():
        monkeypatch.setattr(segnext, name, value)
    with torch.device("meta"):
        assert round(millions(SegNeXt(3, 150, **options))) == published


def test_vit_adapter_has_the_published_number_of_weights():
    with torch.device("meta"):
        network = ViTAdapter(3, 150)
    assert round(millions(network.vit), 1) == 5.5
    assert round(millions(network) - millions(network.head), 1) == 8.0
    assert round(millions(network)) == 36


@pytest.mark.parametrize("name", ["segnext", "vit-adapter"])
def test_a_baseline_trains_from_a_recipe_on_a_batch_of_one_and_reopens_for_any_size(name, tmp_path):
    settings = {"network.name": name, "network.width": 32, "training.steps": 1, "training.batch_size": 1}
    data = toy_data(classes=3, validation=toy_data().validation[:1])
    network = train(load_recipe("deeplab", settings), tmp_path, data=data, quiet=True).network()
    image = torch.rand(2, 1, 70, 33)
    logits = network(image)
    assert logits.shape == (2, 3, 70, 33)
    logits.square().sum().backward()
    assert all(weight.grad.isfinite().all() for weight in network.parameters())  # DDP needs every one used
    with torch.no_grad():
        torch.testing.assert_close(network(image[1:]), logits[1:], rtol=1e-3, atol=1e-3)


def test_the_factorisation_converges_on_a_low_rank_map():
    x, bases = torch.rand(2, 12, 3) ** 4 @ torch.rand(2, 3, 50) ** 4, torch.rand(2, 12, 4)
    errors = [(segnext.reconstructed(x, bases, steps) - x).norm() / x.norm() for steps in (0, 6, 200)]
    assert errors == sorted(errors, reverse=True) and errors[-1] < 0.03


def test_deformable_attention_equals_its_formula():
    heads, points, shapes = 2, 3, [(4, 6), (2, 3)]
    layer = DeformableAttention(4, heads, len(shapes), points).double()
    for weight in layer.parameters():
        nn.init.normal_(weight, std=0.5)
    maps, queries = [torch.randn(2, 4, *shape).double() for shape in shapes], torch.randn(2, 6, 4).double()

    offsets = layer.offsets(queries).view(2, 6, heads, len(shapes), points, 2)
    weights = layer.weights(queries).view(2, 6, heads, -1).softmax(3).view(offsets.shape[:-1])
    values = [layer.values(each.permute(0, 2, 3, 1)).unflatten(3, (heads, -1)) for each in maps]
    want = torch.zeros(2, 6, heads, 2).double()
    for index in itertools.product(*map(range, weights.shape)):
        image, query, head, level, _ = index
        (rows, columns), (row, column) = shapes[level], divmod(query, 2)
        x, y = offsets[index]
        down = 1 - (torch.arange(rows) + 0.5 - (row + 0.5) / 3 * rows - y).abs()
        across = 1 - (torch.arange(columns) + 0.5 - (column + 0.5) / 2 * columns - x).abs()
        bilinear = torch.outer(down.relu(), across.relu())[..., None]
        want[image, query, head] += weights[index] * (bilinear * values[level][image, :, :, head]).sum((0, 1))
    got = layer(queries, [(3, 2)], as_tokens(maps), shapes)
    torch.testing.assert_close(got, layer.output(want.flatten(2)), rtol=1e-5, atol=1e-5)
