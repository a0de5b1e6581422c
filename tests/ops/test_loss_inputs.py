"""Tensors as other libraries hand them over, on every back end."""

import numpy as np
import pytest
import torch
from PIL import Image

import btrkernels
from btrkernels import reference, tversky_loss
from tests.ops.loss_parity import oracle_loss, run_loss
from tests.ops.parity import assert_close

each_function = pytest.mark.parametrize(
    "function", [tversky_loss, reference.tversky_loss], ids=["fused", "oracle"]
)


@each_function
@pytest.mark.parametrize("ignore_index", [None, 255, 0, 1])
@pytest.mark.parametrize("classes", [1, 2])
def test_a_one_bit_png_whose_true_is_0xff(backend, function, classes, ignore_index, tmp_path):
    clean = torch.rand(9, 16) < 0.3
    Image.fromarray(clean.numpy()).save(tmp_path / "mask.png")
    mask = torch.from_numpy(np.array(Image.open(tmp_path / "mask.png")))
    assert mask.dtype == torch.bool and mask.view(torch.uint8).max() == 255
    input = torch.randn(1, classes, 9, 16)
    got = run_loss(function, input, mask[None], backend.device, ignore_index=ignore_index, smooth=9)
    assert_close(got, oracle_loss(input, clean[None].long(), ignore_index=ignore_index, smooth=9))


@each_function
def test_a_mask_that_torchvision_resized_to_just_above_one(backend, function):
    resize = pytest.importorskip("torchvision.transforms.v2.functional").resize
    mask = torch.zeros(1, 1, 100, 100)
    mask[..., 20:80, 20:80] = 1
    mask = resize(mask, [37, 41])
    assert 1 < mask.max() < 1.00001
    input = torch.randn_like(mask)
    assert_close(run_loss(function, input, mask, backend.device), oracle_loss(input, mask.clamp(0, 1)))
    assert 0 <= function(mask.to(backend.device), mask.to(backend.device), activation="none") < 0.1


@each_function
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_only_rounding_is_clamped(backend, function, dtype):
    input, eps = torch.tensor([[[9.0, -9.0] * 8]]), torch.finfo(dtype).eps
    target = torch.tensor([[[1 + eps, -eps] * 8]], dtype=dtype)
    assert_close(
        run_loss(function, input, target, backend.device)[:1], oracle_loss(input, input > 0)[:1], 1e-3
    )
    target[..., 0] = 1.05
    if backend.device == "cpu":
        with pytest.raises(ValueError, match=r"target holds the value 1\.0[45]"):
            function(input, target)


@each_function
@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint32, torch.uint64], ids=str)
def test_unsigned_labels(backend, function, dtype):
    input, target = torch.randn(2, 3, 20), torch.randint(3, (2, 20))
    target[:, ::4] = 65_535
    got = run_loss(function, input, target.to(dtype), backend.device, ignore_index=65_535)
    assert_close(got, oracle_loss(input, target, ignore_index=65_535))
    with pytest.raises(ValueError, match="target holds the value 65535"):
        reference.tversky_loss(input, target.to(dtype), ignore_index=-1)


@each_function
@pytest.mark.parametrize("wrapped", ["input", "target", "both"])
def test_monai_s_meta_tensors(backend, function, wrapped):
    monai = pytest.importorskip("monai.data")
    input, target = torch.randn(2, 3, 5, 6), torch.randint(3, (2, 1, 5, 6))
    logits, labels = (
        tensor if wrapped == other else monai.list_data_collate([*map(monai.MetaTensor, tensor)])
        for tensor, other in ((input, "target"), (target, "input"))
    )
    weights = monai.MetaTensor([1.0, 2, 3])
    got = run_loss(function, logits, labels, backend.device, class_weight=weights)
    assert type(got[0]) is torch.Tensor
    assert_close(got, oracle_loss(input, target, class_weight=[1, 2, 3]))


def test_torchvision_s_masks_and_pillow_s_16_bit_pictures():
    mask = pytest.importorskip("torchvision.tv_tensors").Mask
    input, target = torch.randn(1, 3, 5, 6), torch.randint(3, (1, 5, 6))
    picture = Image.fromarray(target[0].numpy().astype(np.uint16))
    for labels in (mask(target), torch.from_numpy(np.array(picture))[None]):
        assert btrkernels.TverskyLoss()(input, labels) == tversky_loss(input, target)
