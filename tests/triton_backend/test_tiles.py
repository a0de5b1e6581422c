"""The paths that the parity suite's small cases do not reach."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import btrkernels
from btrkernels.backends.portable import BACKEND as PORTABLE
from btrkernels.backends.triton import BACKEND, launch, plans, runs
from btrkernels.loss_options import LossOptions
from btrkernels.stencil import Tap, make_stencil
from tests.ops import parity
from tests.ops.loss_parity import check_loss
from tests.ops.parity import LAYOUTS, check_sweep, error, run_sweep, sweep_case


@pytest.mark.parametrize(
    ("direction", "kernel", "options"),
    [
        ("down", "line", {"wrap": True}),
        ("left", "line", {"skip_last": True}),
        ("up", "x", {}),
        ("right", "x", {"wrap": True}),
    ],
)
def test_ragged_tiles_that_straddle_images(backend, monkeypatch, direction, kernel, options):
    monkeypatch.setattr(plans, "recurrence", lambda *_: (plans.Tile(16, 16, 16, 4, 2), 3))
    monkeypatch.setattr(plans, "weight_gradient", lambda *_: (plans.Tile(16, 16, 16, 4, 2), 32))
    shape = (2, 19, 3, 11) if direction in ("down", "up") else (2, 19, 11, 3)
    check_sweep(backend, sweep_case(shape, 3, kernel, bias=True), direction, kernel=kernel, **options)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize(("m", "n"), plans.TILE_SHAPES)
def test_every_tensor_core_tile_is_exact_on_small_integers(backend, monkeypatch, m, n, dtype):
    monkeypatch.setattr(launch, "uses_tf32", lambda x: x.dtype == torch.float32)
    monkeypatch.setattr(plans, "TILE_SHAPES", [(m, n)])
    monkeypatch.setattr(plans, "recurrence", plans.recurrence.__wrapped__)  # past the cache
    case = [torch.randint_like(t, -1, 2) for t in sweep_case((1, n + 8, 2, m + 1), 1, bias=True)]
    got = run_sweep(btrkernels.sweep, case, "down", backend.device, dtype)
    assert all(error(*pair) == 0 for pair in zip(got, parity.oracle_sweep(case, "down"), strict=True))


def test_the_mask_is_the_portable_one(backend):
    x, weight, bias, _ = (t.to(backend.device) for t in sweep_case((2, 35, 3, 4), 3, bias=True))
    stencil = make_stencil("up", "line", 3, False, True)
    got, want = (b.sweep(LAYOUTS["channels_last"](x), weight, bias, stencil)[1] for b in (BACKEND, PORTABLE))
    assert torch.equal(got, want)


def test_tf32_rounds_its_operands_and_keeps_every_nan(backend, monkeypatch):
    monkeypatch.setattr(launch, "uses_tf32", lambda x: True)
    x = torch.zeros(1, 1, 2, 4)
    nearly_two = 2 - 2.0**-20  # truncation would give 2 − 2⁻¹⁰
    x[0, 0, 0, :2] = torch.tensor([nearly_two, torch.inf])
    x.view(torch.int32)[0, 0, 0, 2:] = torch.tensor([0x7FFFFFFF, 0x7F800001])  # a GPU's NaN, and the least
    y = btrkernels.sweep(
        x.to(backend.device), torch.full((1, 1, 1), nearly_two, device=backend.device), "down"
    )
    assert y[0, 0, 1, :2].tolist() == [4, torch.inf]
    assert y[0, 0, 1, 2:].isnan().all()


def test_tf32_is_as_accurate_as_its_ten_bits(backend, monkeypatch):
    monkeypatch.setattr(launch, "uses_tf32", lambda x: True)
    case = [t.abs() for t in sweep_case((1, 16, 3, 16), 3, bias=True)]  # no ReLU flips, and bias adds up
    got = run_sweep(btrkernels.sweep, case, "down", backend.device)
    assert all(
        1e-7 < error(*pair) < 2**-12 for pair in zip(got, parity.oracle_sweep(case, "down"), strict=True)
    )


@pytest.mark.parametrize("allowed", [False, True])
def test_tf32_follows_the_convolution_flag(allowed):
    with torch.backends.cudnn.flags(allow_tf32=allowed):
        assert launch.uses_tf32(torch.empty(1, device="meta")) == allowed
        assert not launch.uses_tf32(torch.empty(1, device="meta", dtype=torch.float16))


@pytest.mark.skipif(torch.__version__ < "2.9", reason="torch has only the older flag")
@pytest.mark.parametrize("precision", ["ieee", "tf32"])
def test_tf32_follows_the_newer_flag_too(precision):
    conv = torch.backends.cudnn.conv
    before, conv.fp32_precision = conv.fp32_precision, precision
    try:
        assert launch.uses_tf32(torch.empty(1, device="meta")) == (precision == "tf32")
    finally:
        conv.fp32_precision = before


def test_launches_do_not_grow_with_the_map(backend, monkeypatch):
    launched = []
    monkeypatch.setattr(launch, "run", lambda kernel, *_, **__: launched.append(kernel))
    counts = set()
    for channels, height, width in ((16, 2, 2), (16, 36, 100), (512, 9, 5)):
        launched.clear()
        x = torch.zeros(1, channels, height, width, device=backend.device, requires_grad=True)
        btrkernels.ESC(channels, 3).to(backend.device)(x).sum().backward()
        counts.add(len(launched))
    assert counts == {4 * 5 + 4 * 6}


@given(st.lists(st.builds(Tap, st.integers(-2, 3), st.integers(-4, 4)), min_size=1, max_size=12))
def test_runs_hold_any_stencil_in_the_order_its_slices_are_ready(taps):
    found = runs.group(taps, range(len(taps)))
    members = [
        (r.tap + i * r.tap_step, Tap(r.lag, r.shift + i * r.shift_step)) for r in found for i in range(r.size)
    ]
    assert sorted(members) == list(enumerate(taps))
    waits = [run.lag if run.lag >= 1 else 99 for run in found]
    assert waits == sorted(waits, reverse=True)


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize(
    ("activation", "class_map"), [("softmax", True), ("softmax", False), ("sigmoid", False)]
)
def test_losses_over_several_blocks_of_classes_and_pixels(backend, activation, class_map, layout):
    classes = plans.LOSS_CLASSES + 3
    input = LAYOUTS[layout](torch.randn(2, classes, 70) * 3)
    target = torch.randint(classes, (2, 70)) if class_map else LAYOUTS[layout](torch.rand(input.shape))
    (target if class_map else target[:, -1])[:, ::9] = -1
    check_loss(backend, input, target, activation=activation, ignore_index=-1, modified=True, per_image=True)


def test_a_bad_label_spoils_its_image_alone(backend):
    input = torch.randn(2, plans.LOSS_CLASSES + 3, 70, device=backend.device)
    target = torch.zeros_like(input)
    target[1, -1, -1] = 255
    sums = BACKEND.tversky_sums(input, target, LossOptions(activation="sigmoid", per_image=True))
    assert sums[0].isfinite().all()
    assert sums[1, :, -1].isnan().any()
