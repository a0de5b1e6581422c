import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from btrkernels.models.data.simulated import WideDataset
from btrkernels.models.inference.normal_scores import normal_scores
from btrkernels.models.simulate.wide import simulate_scene


@given(st.integers(0, 10**6), st.integers(32, 90), st.integers(32, 90))
def test_a_scene_has_the_size_asked_for_and_its_paths_lie_inside(seed, height, width):
    scene = simulate_scene(np.random.default_rng(seed), height, width)
    assert scene.image.shape == scene.empty.shape == scene.lost.shape == scene.label.shape == (height, width)
    assert scene.image.dtype == np.uint8
    assert not (np.abs(scene.paths - (width - 1) / 2) > width / 2).any()


def test_scenes_hold_none_to_twelve_targets_that_are_brighter_than_their_absence():
    scenes = [simulate_scene(np.random.default_rng(seed), 48, 48) for seed in range(300)]
    assert {len(scene.paths) for scene in scenes} == set(range(13))
    gains = [
        (scene.image - scene.empty.astype(int))[scene.label].mean() for scene in scenes if scene.label.any()
    ]
    assert min(gains) >= 0 and np.median(gains) > 20


def test_items_repeat_and_splits_differ():
    train, validation = (WideDataset(split, 9, crop=(64, 64)) for split in ("train", "validation"))
    assert train[5][0].equal(train[5][0]) and train[5][0].isfinite().all()
    assert not train[5][0].equal(validation[5][0])


@pytest.mark.parametrize(
    "rescale",
    [np.uint8, np.float16, np.log1p, lambda x: 1e-30 * x, lambda x: x - 1e9, lambda x: np.uint16(200 * x)],
)
def test_normal_scores_ignore_the_scale(rescale):
    record = np.random.default_rng(0).integers(0, 256, (40, 50))
    scores = normal_scores(record)
    assert (scores.mean(), scores.std()) == pytest.approx((0, 1), abs=0.01)
    assert np.array_equal(normal_scores(rescale(record)), scores)


def test_lost_values_score_zero_and_leave_the_rest_alone():
    assert normal_scores(np.array([1, np.nan, -np.inf, 2, np.inf])) == pytest.approx(
        [-0.798, 0, 0, 0.798, 0], abs=1e-3
    )
    assert not normal_scores(np.full((3, 3), np.nan)).any()
