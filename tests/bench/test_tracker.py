import numpy as np
import pytest

from bench.tracker import results
from bench.tracker.calibration import binned, expected_error
from bench.tracker.peers import PEAK_PICKING, STONE_SOUP, tuned_peers
from bench.tracker.peers.peaks import PeakSettings
from bench.tracker.peers.tuning import climb
from bench.tracker.scenes import as_case
from btrkernels.models.simulate.scenes import Scene


@pytest.mark.parametrize("wrap", [False, True])
@pytest.mark.parametrize("peer", [PEAK_PICKING, STONE_SOUP])
def test_the_peers_follow_plain_targets(peer, wrap):
    if peer == STONE_SOUP:
        pytest.importorskip("stonesoup")
    rows = np.arange(60)
    columns = np.array([(110 if wrap else 20) + 0.3 * rows, 80 - 0.2 * rows]) % 120
    apart = (np.arange(120) - columns[..., None] + 60) % 120 - 60
    image = np.random.default_rng(0).normal(size=(60, 120)) + 6 * np.exp(-(apart**2) / 8).sum(0)
    image[30] = np.nan
    case = as_case(Scene(image, columns, np.isfinite(columns), wrap))
    found = tuned_peers()[peer](case)
    assert case.wrap == wrap and case.score(found).f1 > 0.95
    assert len(set(found.track)) == (2 if peer == STONE_SOUP else len(found))


def test_tuning_climbs_to_the_best_settings():
    grid = {"rows": (0, 1, 2, 3, 4), "noise": (1, 2, 3, 4)}
    best = climb(PeakSettings(rows=0, noise=4), grid, lambda at: -abs(at.rows - 3) - abs(at.noise - 1))
    assert (best.rows, best.noise) == (3, 1)


def test_calibration_weighs_bins_by_their_points():
    bins = binned(np.array([0.25, 0.9, 1, 0.95]), np.array([True, True, True, False]))
    assert np.array(bins) == pytest.approx(np.array([(0.2, 1, 0.25, 1), (0.9, 3, 0.95, 2 / 3)]))
    assert expected_error(bins) == pytest.approx((0.75 + 3 * (0.95 - 2 / 3)) / 4)


def test_the_manual_shows_the_saved_results():
    assert results.pages()
    for path in results.pages():
        assert results.page(path) == path.read_text(encoding="utf-8"), (
            "run python -m bench.tracker ROW --save"
        )
