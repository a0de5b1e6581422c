import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from btrkernels.models.networks.track_fit import CELL, TrackFit, local_parabola, row_peaks


def drawn(columns, width=160):
    """Logits with one peak in each row."""
    return torch.where(torch.arange(width) == columns.round()[:, None], 4.0, -9.0)[None, None]


@settings(max_examples=15)
@given(st.sampled_from([8, 32]), st.integers(0, 69), st.integers(0, 99))
def test_the_fit_is_weighted_least_squares(span, row, seed):
    rng = np.random.default_rng(seed)
    values, weight = rng.normal(size=70) + np.arange(70) / 4, rng.uniform(0.1, 1, 70)
    time = (np.arange(70) - row) / (span + 1)
    want = np.polyfit(time, values, 2, w=np.sqrt(weight) * (1 - time**2).clip(min=0))[-1]
    got, _ = local_parabola(
        *(torch.tensor(each).float().view(1, 1, -1, 1) for each in (values, weight)), span
    )
    assert got[0, 0, row, 0].item() == pytest.approx(want, abs=0.05)


def test_a_peak_is_measured_from_the_middle_of_each_cell_that_reaches_it():
    mass, peak, spread = (each[0, 0, 0] for each in row_peaks(drawn(torch.tensor([70.0])), 48))
    middles = torch.arange(10) * CELL + 7.5
    near = (middles - 70).abs() < 32
    torch.testing.assert_close(peak[near], 70 - middles[near], rtol=0, atol=0.01)
    assert spread[near].max() < 0.01 and mass[near].min() > 0.9 and mass[-1] < 1e-5


@pytest.mark.parametrize("slope", [0.05, -0.9])
def test_a_jittered_track_is_moved_back_onto_its_curve(slope):
    rows = torch.arange(-60.0, 60)
    curve = 80.2 + slope * rows + 0.002 * rows**2
    jittered = curve + torch.randn(120)
    head = TrackFit()
    with torch.no_grad():
        head.judge[-1].bias.copy_(torch.tensor([-9] * 6 + [0, 0, 0, 0, 9.0, 0]))  # trust the long, wide fits
        found = head(drawn(jittered), torch.zeros(1, 1, 120, 160))[0, 0].argmax(1)
    assert (jittered.round() == curve.round()).float().mean() < 0.5
    assert (found == curve.round()).float().mean() > 0.8


def test_the_narrow_fits_keep_neighbouring_tracks_apart():
    logits = torch.maximum(drawn(torch.full((60,), 60.0)), drawn(torch.full((60,), 90.0)))
    head = TrackFit()
    with torch.no_grad():
        head.judge[-1].bias.copy_(torch.tensor([0] * 4 + [-20] * 4 + [0, 0, 9.0, 0]))
        assert torch.equal(head(logits, torch.zeros_like(logits)) > 0, logits > 0)


def test_a_clear_row_chooses_between_two_pixels_that_the_fit_cannot_tell_apart():
    logits = torch.maximum(drawn(torch.full((20,), 70.0)), drawn(torch.full((20,), 71.0)))
    columns = 70 + torch.arange(20) % 2
    image = (-((torch.arange(160) - columns[:, None]) ** 2) / 8).exp()[None, None]
    assert torch.equal(TrackFit()(logits, image)[0, 0].argmax(1), columns)


@pytest.mark.parametrize("level", [-200.0, -8.0, 200.0])
def test_an_empty_or_full_map_keeps_its_sign_and_finite_gradients(level):
    logits = torch.full((1, 1, 20, 32), level, dtype=torch.bfloat16, requires_grad=True)
    with torch.autocast("cpu"):
        refined = TrackFit()(logits, torch.zeros(logits.shape))
    refined.sum().backward()
    assert (refined.sign() == np.sign(level)).all() and logits.grad.isfinite().all()
