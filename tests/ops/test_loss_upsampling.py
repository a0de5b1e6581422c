"""`upsample=True` on every back end. The oracle calls `F.interpolate`."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import btrkernels
from btrkernels import reference, tversky_loss
from btrkernels.backends.portable import losses as portable
from tests.ops import parity
from tests.ops.loss_parity import check_loss, oracle_loss, run_loss
from tests.ops.parity import LAYOUTS, assert_close, error

DICE_CE = {"alpha": 0.5, "beta": 0.5, "cross_entropy": 1.0, "upsample": True}


@st.composite
def upsampled_cases(draw, most=(40, 300)):
    """Any ratio from 1 up along each axis, most of them not whole."""
    sides = [draw(st.integers(1, side)) for side in most]
    source = [
        max(1, round(side / draw(st.sampled_from([1, 1.03, 1.5, 2, 3.3, 4, 8, 21, 999])))) for side in sides
    ]
    batch, classes = draw(st.integers(1, 2)), draw(st.sampled_from([1, 2, 3, 4, 5, 18]))
    torch.manual_seed(sum(sides))
    target = torch.randint(max(classes, 2), (batch, *sides))
    target[torch.rand(target.shape) < 0.1] = 255
    layout = st.sampled_from(list(LAYOUTS.values()))
    options = {"align_corners": draw(st.booleans()), "per_image": draw(st.booleans()), "ignore_index": 255}
    return draw(layout)(3 * torch.randn(batch, classes, *source)), draw(layout)(target), DICE_CE | options


def test_any_ratio_matches_the_oracle(backend, monkeypatch):
    monkeypatch.setattr(portable, "BAND_ELEMENTS", 500)

    @settings(max_examples=6 if backend.name == "triton" else 15 if backend.emulated else 100)
    @given(upsampled_cases((9, 40)) if backend.emulated else upsampled_cases())
    def check(case):
        check_loss(backend, case[0], case[1], **case[2])

    check()


@pytest.mark.parametrize(
    ("source", "sides"),
    [((2, 290), (3, 300)), ((1, 2), (2, 600)), ((19, 2), (30, 3)), ((2, 70), (2, 280))],
    ids=str,
)
def test_sources_that_span_several_blocks(backend, source, sides):
    check_loss(backend, torch.randn(1, 5, *source), torch.randint(5, (1, *sides)), **DICE_CE)


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize(
    ("source", "sides", "mode"),
    [((4,), (11,), "linear"), ((3, 4), (7, 9), "bilinear"), ((2, 3, 4), (3, 7, 9), "trilinear")],
)
def test_it_is_interpolate_then_cross_entropy(backend, source, sides, mode, align_corners):
    def peer(input, target):
        return F.cross_entropy(F.interpolate(input, sides, mode=mode, align_corners=align_corners), target)

    input, target = torch.randn(2, 3, *source), torch.randint(3, (2, *sides))
    loss = btrkernels.CrossEntropyLoss(upsample=True, align_corners=align_corners)
    assert_close(
        run_loss(loss, input, target, backend.device), run_loss(peer, input, target, dtype=torch.float64)
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_16_bit_logits_are_interpolated_in_float32(backend, dtype, layout):
    input, target = LAYOUTS[layout](torch.randn(1, 5, 3, 70).to(dtype)), torch.randint(5, (1, 5, 90))
    loss, grad = run_loss(tversky_loss, input, target, backend.device, scale=1024, **DICE_CE)
    want_loss, want_grad = oracle_loss(input, target, scale=1024, **DICE_CE)
    assert (grad.dtype, grad.stride()) == (dtype, input.stride())
    assert error(loss, want_loss) < parity.FLOAT32_TOLERANCE
    assert error(grad, want_grad) < torch.finfo(dtype).eps


@pytest.mark.parametrize("function", [tversky_loss, reference.tversky_loss])
@pytest.mark.parametrize(
    ("source", "labels", "upsample"),
    [
        ((2, 3, 4, 4), (2, 8, 8), False),
        ((2, 3, 9, 4), (2, 8, 8), True),
        ((1, 3, 4, 4), (2, 8, 8), True),
        ((2, 3, 4, 4), (2, 2, 8, 8), True),
        ((2, 3, 4, 4), (2, 64), True),
        ((2, 3, 4), (2, 1, 8, 8), True),
        ((2, 3, 0, 4), (2, 8, 8), True),
        ((2, 3, 1, 1, 1, 1), (2, 2, 2, 2, 2), True),
    ],
)
def test_sizes_that_do_not_fit_are_both_named(function, source, labels, upsample):
    with pytest.raises(ValueError) as refusal:
        function(torch.zeros(source), torch.zeros(labels), upsample=upsample)
    assert str(source) in str(refusal.value) and str(labels) in str(refusal.value)


@pytest.mark.parametrize(("label", "probability", "cause"), [(7, 0.5, "target .* 7"), (0, 3.0, "input .* 3")])
def test_values_are_checked(backend, label, probability, cause):
    input, target = torch.full((1, 3, 2, 2), probability), torch.zeros(1, 5, 5, dtype=torch.uint8)
    target[0, 4, 4] = label
    loss = btrkernels.DiceLoss(activation="none", upsample=True)
    if backend.device == "cpu":
        with pytest.raises(ValueError, match=cause):
            loss(input, target)
    else:
        assert loss(input.cuda(), target.cuda()).isnan()
