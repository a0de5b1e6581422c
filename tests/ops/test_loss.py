"""Every back end's Tversky loss against the oracle."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import btrkernels
from btrkernels import reference, tversky_loss
from btrkernels.loss_checks import LABEL_TYPES
from btrkernels.loss_options import LossOptions
from tests.conftest import Target
from tests.ops import parity
from tests.ops.loss_parity import check_loss, oracle_loss, run_loss
from tests.ops.parity import LAYOUTS, assert_close, error


@pytest.mark.parametrize(
    ("module", "options", "want"),
    [
        (btrkernels.TverskyLoss, {}, 0.33842),
        (btrkernels.TverskyLoss, {"per_image": True}, 0.27000),
        (btrkernels.FocalTverskyLoss, {}, 0.24451),
        (btrkernels.ModifiedTverskyLoss, {}, 0.31525),
        (btrkernels.ModifiedFocalTverskyLoss, {}, 0.22297),
    ],
)
def test_worked_values(backend, module, options, want):
    p = torch.tensor([[[0.9, 0.2, 0.1, 0.1]], [[0.6, 0.7, 0.4, 0.3]]], device=backend.device)
    y = torch.tensor([[[1, 0, 0, 0]], [[1, 1, 1, 0]]], device=backend.device)
    for name in (backend.name, "reference"):
        with btrkernels.use_backend(name):
            assert module(activation="none", **options)(p, y).item() == pytest.approx(want, abs=1e-5)


@st.composite
def loss_cases(draw):
    classes = draw(st.sampled_from([1, 1, 2, 3, 4, 5, 19]))
    batch = draw(st.integers(1, 3))
    sides = draw(st.sampled_from([(), (1,), (37,), (5, 9), (2, 3, 7), (33, 41)]))
    torch.manual_seed(draw(st.integers(0, 99)))
    activation = draw(st.sampled_from(["sigmoid", "none"] + ["softmax"] * 2 * (classes > 1)))
    shape = (batch, classes, *sides)
    upsample = draw(st.booleans())
    source = (batch, classes, *(draw(st.integers(1, side)) for side in sides)) if upsample else shape
    input = torch.rand(source) if activation == "none" else 3 * torch.randn(source)
    kind = draw(st.sampled_from(["map", "map with an axis", "hard", "soft"]))
    if kind.startswith("map"):
        target = torch.randint(max(classes, 2), (batch, *[1] * (kind != "map"), *sides))
    else:
        target = torch.rand(shape) if kind == "soft" else torch.randint(2, shape)
    ignore_index = draw(st.sampled_from([None, None, 100, -1]))
    if ignore_index is not None:
        target[torch.rand(target.shape) < 0.1] = ignore_index
    if kind != "soft":
        signed = [dtype for dtype in LABEL_TYPES if dtype.is_signed]
        unsigned = [torch.uint8] * (target.min() >= 0).item() + [torch.bool] * (
            kind == "hard" and not ignore_index
        )
        target = target.to(draw(st.sampled_from(signed + unsigned)))
    alpha, beta, modified = draw(
        st.sampled_from([(0.1, 0.9, True), (0.5, 0.5, True), (0.7, 0.3, False), (0, 1, False)])
    )
    options = {
        "alpha": alpha,
        "beta": beta,
        "modified": modified,
        "gamma": draw(st.sampled_from([1, 0.75, 1.3])),
        "activation": activation,
        "per_image": draw(st.booleans()),
        "smooth": draw(st.sampled_from([1e-5, 1.0])) if sides[:1] > (5,) else 1.0,
        "ignore_index": ignore_index,
        "include_background": classes == 1 or draw(st.booleans()),
        "class_weight": draw(st.sampled_from([None, [1.0 + k for k in range(classes)]])),
        "cross_entropy": 0 if activation == "none" else draw(st.sampled_from([0, 0.5, 1])),
        "focal": draw(st.sampled_from([0, 0, 0.5, 2])),
        "upsample": upsample,
        "align_corners": draw(st.booleans()),
        "soft_labels": draw(st.booleans()),
        "reduction": draw(st.sampled_from(["mean", "mean", "none"])),
    }
    layouts = st.sampled_from(list(LAYOUTS.values()))
    return draw(layouts)(input), draw(layouts)(target) if target.ndim > 1 else target, options


def test_loss_and_gradient_match_the_oracle(backend):
    @settings(max_examples=40 if backend.slow_per_shape else 300)
    @given(loss_cases())
    def check(case):
        input, target, options = case
        check_loss(backend, input, target, scale=-2.5, **options)

    check()


@pytest.mark.parametrize("classes", [1, 3])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_16_bit_input_is_rounded_only_once(backend, dtype, classes, layout):
    parity.skip_unless_served(backend, "loss", dtype)
    input = LAYOUTS[layout](torch.randn(2, classes, 9, 31).to(dtype))
    target = torch.randint(max(classes, 2), (2, 9, 31))
    loss, grad = run_loss(tversky_loss, input, target, backend.device, scale=1024)
    want_loss, want_grad = oracle_loss(input, target, scale=1024)
    assert (loss.dtype, grad.dtype) == (torch.float32, dtype)
    assert error(loss, want_loss) < parity.FLOAT32_TOLERANCE
    assert error(grad, want_grad) < torch.finfo(dtype).eps


@pytest.mark.parametrize("activation", ["sigmoid", "softmax", "none"])
@pytest.mark.parametrize("modified", [False, True])
def test_gradcheck(activation, modified):
    input, target = torch.rand(2, 3, 4).double().requires_grad_(), torch.randint(4, (2, 4))
    options = {"activation": activation, "modified": modified, "gamma": 1.3, "ignore_index": 3}
    assert tversky_loss(input, target, **options).dtype == torch.float64
    assert torch.autograd.gradcheck(lambda x: tversky_loss(x, target, **options), input)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("upsample", [False, True])
def test_opcheck(backend, layout, upsample):
    input = LAYOUTS[layout](torch.randn(2, 3, *((2, 3) if upsample else (5,)), device=backend.device))
    target = torch.randint(3, (2, 1, *((5, 7) if upsample else (5,))), device=backend.device)
    options = LossOptions(gamma=1.3, per_image=True, include_background=False, cross_entropy=1.0)
    options = backend.name, *options._replace(upsample=upsample, reduction="none" if upsample else "mean")
    slopes, upstream = input.new_ones(2, 3, 4), input.new_ones((2, 2) if upsample else ())
    ops = torch.ops.btrkernels
    torch.library.opcheck(ops.tversky_gradient.default, (input, target, slopes, upstream, *options))
    weights = input.new_tensor([1, 2, 3])
    torch.library.opcheck(ops.tversky_loss.default, (input.requires_grad_(), target, weights, None, *options))


def test_float16_on_a_whole_record(backend):
    input, target = (
        torch.zeros(1, 1, 700, 1200, dtype=torch.float16),
        torch.zeros(1, 700, 1200, dtype=torch.bool),
    )
    target[..., 600] = True
    loss, grad = run_loss(tversky_loss, input, target, backend.device, scale=65_536)
    want = oracle_loss(input, target, scale=65_536)[1]
    assert loss.item() == pytest.approx(0.99179, abs=1e-5)
    assert error(grad[..., :600], want[..., :600]) < 1e-3
    assert error(grad[..., 600], want[..., 600]) < 1e-3


def test_the_power_comes_before_the_mean(backend):
    p = torch.tensor([[[0.9], [0.1]]], device=backend.device)
    loss = tversky_loss(p, torch.ones_like(p), alpha=0, beta=1, gamma=2, smooth=0, activation="none")
    assert loss.item() == pytest.approx(0.41)


@pytest.mark.parametrize("function", [tversky_loss, reference.tversky_loss])
@pytest.mark.parametrize("classes", [1, 3])
@pytest.mark.parametrize("logit", [30, 200])
def test_a_perfect_fit_has_a_finite_gradient(backend, function, classes, logit):
    target = (torch.arange(64).view(1, 64) % 3 == torch.arange(classes)[:, None])[None]
    activation = "sigmoid" if classes == 1 else "softmax"
    input = (2.0 * target - 1) * logit
    loss, grad = run_loss(function, input, target, backend.device, gamma=0.75, activation=activation)
    assert 0 <= loss < 1e-6
    assert grad.isfinite().all()
    if logit == 200:
        assert loss == 0
        assert not grad.any()


@pytest.mark.parametrize("classes", [1, 3])
def test_stays_accurate_near_a_perfect_fit(backend, classes):
    target = torch.randint(max(classes, 2), (2, 300))
    chosen = target[:, None] == (1 if classes == 1 else torch.arange(classes)[:, None])
    input = (2.0 * chosen - 1) * (14 if classes == 1 else 7) + torch.randn(chosen.shape)
    check_loss(backend, input, target, modified=True, gamma=0.75)


def test_alpha_weighs_false_positives(backend):
    p = torch.ones(1, 1, 3, device=backend.device)
    loss = tversky_loss(p, p.new_tensor([[1, 0, 0]]), activation="none", smooth=0)
    assert loss.item() == pytest.approx(1 / 6)


@pytest.mark.parametrize("per_image", [False, True])
@pytest.mark.parametrize(
    ("classes", "value", "dtype", "ignore_index"),
    [
        (1, 255, torch.uint8, None),
        (1, 255, torch.uint8, -1),
        (1, -0.5, torch.float32, None),
        (1, torch.nan, torch.float32, None),
        (3, 7, torch.int64, None),
        (3, -1, torch.int8, 255),
        (3, 2**32 + 1, torch.int64, None),
        (3, 1.5, torch.float32, None),
    ],
)
def test_a_label_out_of_range_is_never_a_plausible_number(
    backend, classes, value, dtype, ignore_index, per_image
):
    input, target = torch.randn(2, classes, 50), torch.zeros(2, 50, dtype=dtype)
    target[1, 49] = value
    options = {"ignore_index": ignore_index, "per_image": per_image, "include_background": classes == 1}
    if backend.device == "cpu":
        for function in (tversky_loss, reference.tversky_loss):
            with pytest.raises(ValueError, match=f"target holds the value {value}"):
                function(input, target, **options)
    else:
        assert tversky_loss(input.cuda(), target.cuda(), **options).isnan()


def test_logits_are_not_taken_for_probabilities(backend):
    input, target = (
        torch.tensor([[[0.5, -2.0]]], device=backend.device),
        torch.ones(1, 2, device=backend.device),
    )
    if backend.device == "cpu":
        with pytest.raises(ValueError, match=r"input holds the value -2\.0"):
            tversky_loss(input, target, activation="none")
    else:
        assert tversky_loss(input, target, activation="none").isnan()


@pytest.mark.parametrize("classes", [1, 3])
def test_a_nan_counts_unless_it_is_ignored(backend, classes):
    input, target = torch.randn(2, classes, 20), torch.randint(2, (2, 20))
    input[0, 0, 4] = torch.nan
    assert run_loss(tversky_loss, input, target, backend.device)[0].isnan()
    target[0, 4] = 255
    _, grad = check_loss(backend, input, target, ignore_index=255)
    assert not grad[0, :, 4].any()


@pytest.mark.parametrize("per_image", [False, True])
@pytest.mark.parametrize("batch", [0, 2])
def test_nothing_to_score_gives_zero(backend, batch, per_image):
    input, target = torch.randn(batch, 3, 20), torch.full((batch, 20), 255)
    loss, grad = check_loss(backend, input, target, ignore_index=255, per_image=per_image, smooth=0)
    assert loss == 0
    assert not grad.any()


def test_a_fully_ignored_image_is_left_out_of_the_mean(backend):
    input, target = (
        torch.randn(2, 3, 20, device=backend.device),
        torch.randint(3, (2, 20), device=backend.device),
    )
    target[1] = 255
    got = tversky_loss(input, target, ignore_index=255, per_image=True)
    assert_close([got], [tversky_loss(input[:1], target[:1])])


def test_an_empty_mask_predicted_empty_costs_nothing(backend):
    input = torch.full((1, 1, 64, 64), -30.0, device=backend.device)
    assert 0 <= tversky_loss(input, torch.zeros_like(input)) < 1e-4


def test_backward_twice_leaves_the_input_alone(backend):
    input = torch.randn(2, 3, 20, device=backend.device, requires_grad=True)
    before = input.detach().clone()
    loss = tversky_loss(input, torch.randint(3, (2, 20), device=backend.device))
    first, second = (torch.autograd.grad(3 * loss, input, retain_graph=True)[0] for _ in range(2))
    assert torch.equal(first, second)
    assert torch.equal(input, before)


def test_double_backward_is_refused():
    input = torch.randn(2, 1, 5, requires_grad=True)
    (grad,) = torch.autograd.grad(tversky_loss(input, torch.ones(2, 5)), input, create_graph=True)
    with pytest.raises(RuntimeError, match="no double backward"):
        grad.sum().backward()


@pytest.mark.parametrize("container", [list, torch.tensor])
def test_class_weights_are_the_same_as_a_graphs_constants(monkeypatch, container):
    monkeypatch.setattr("btrkernels.ops.tversky._being_captured", lambda input: True)
    input, target = torch.randn(2, 3, 20), torch.randint(3, (2, 20))
    check_loss(Target("cpu", "cpu"), input, target, class_weight=container([0.1, 2.0, 3.0]))


@pytest.mark.parametrize("per_image", [False, True])
@pytest.mark.parametrize("one_hot", [False, True])
def test_scores_without_pixels(backend, per_image, one_hot):
    target = torch.randint(4, (9,))
    target = torch.eye(4)[target] if one_hot else target
    check_loss(backend, torch.randn(9, 4), target, activation="softmax", per_image=per_image)
