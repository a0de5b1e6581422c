"""Each path through the losses' kernels, emulated and on a GPU."""

import pytest
import torch

import btrkernels
from btrkernels.backends import loss_algebra
from btrkernels.loss_options import LossOptions
from tests.conftest import Target
from tests.cuda_backend import emulator
from tests.cuda_backend.cases import measure
from tests.ops.loss_parity import check_loss


@pytest.fixture
def cuda(make_backend):
    """The kernels as the "cuda" back end."""
    with emulator.installed(make_backend()) as backend, btrkernels.use_backend("cuda"):
        yield backend


@pytest.mark.sanitize
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
def test_every_variant_matches_the_oracle(make_backend, dtype):
    result = measure(make_backend(), None, dtype)
    assert result.passed, result


@pytest.mark.parametrize(
    ("classes", "labels", "offset", "options", "want"),
    [
        (1, torch.bool, 0, {}, "packed"),
        (1, torch.uint8, 0, {"per_image": True, "ignore_index": 1}, "packed"),
        (1, torch.float32, 0, {"per_image": True, "cross_entropy": 1.0}, "packed"),
        (1, torch.bool, 0, {"ignore_index": 0}, "packed"),
        (1, torch.bool, 0, {"ignore_index": 1}, "strided"),
        (1, torch.bool, 1, {}, "strided"),
        (1, torch.int64, 0, {}, "strided"),
        (2, torch.uint8, 0, {}, "strided"),
    ],
)
@pytest.mark.parametrize("pixels", [9, 4099])
def test_dense_masks_take_the_packed_kernels(cuda, classes, labels, offset, options, want, pixels):
    input = torch.randn(offset + 3 * classes * pixels, device=cuda.device_type)[offset:].view(3, classes, -1)
    target = torch.randint(2, input.shape, device=cuda.device_type).to(labels)
    assert cuda.loss_kernel(input, target, LossOptions(activation="sigmoid", **options)) == want
    check_loss(Target("cuda", cuda.device_type), input, target, activation="sigmoid", **options)


@pytest.mark.parametrize("classes", [1, 3])
def test_repeats_agree_to_the_bit(cuda, classes):
    side, repeats = (400, 200) if cuda.device_type == "cuda" else (20, 2)
    target = torch.randint(2, (2, side, 3 * side), device=cuda.device_type).bool()
    for size in (side, side // 4):
        input = torch.randn(2, classes, size, 3 * size, device=cuda.device_type, requires_grad=True)
        losses = [btrkernels.DiceCELoss(upsample=True)(input, target) for _ in range(repeats)]
        gradients = torch.stack([torch.autograd.grad(loss, input)[0] for loss in losses])
        assert (torch.stack(losses) == losses[0]).all() and (gradients == gradients[0]).all()


@pytest.mark.parametrize("gamma", [1.0, 0.75])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_algebra_is_the_portable_one(make_backend, weighted, gamma):
    backend = make_backend()
    sums = 100 * torch.rand(100, 7, 6, device=backend.device_type)  # more than a block's threads
    sums[::3, :, 1] = sums[::2, :, 0] = sums[::5] = 0
    weights = torch.rand(14, device=sums.device)[::2] if weighted else None
    options = LossOptions(
        gamma=gamma, activation="softmax", smooth=0, include_background=False, cross_entropy=2
    )
    want = loss_algebra.loss_of_sums(sums.double(), weights.double() if weighted else None, True, options)
    got = backend.loss_of_sums(sums, weights, True, options)
    torch.testing.assert_close([value.double() for value in got], list(want), rtol=1e-5, atol=0)


@pytest.mark.parametrize("source", [(8, 12), (2, 3)])
def test_forward_and_backward_take_three_launches(source):
    with emulator.installed(emulator.backend()) as backend, btrkernels.use_backend("cuda"):
        before = backend.launches()
        input = torch.randn(2, 3, *source, requires_grad=True)
        btrkernels.DiceCELoss(upsample=True, class_weight=[1, 2, 3])(
            input, torch.randint(3, (2, 8, 12))
        ).backward()
        assert backend.launches() - before == 3
