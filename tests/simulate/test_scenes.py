import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from btrkernels.models.data.simulated import SceneDataset
from btrkernels.models.data.track_maps import track_maps
from btrkernels.models.inference.normal_scores import normal_scores
from btrkernels.models.inference.record_planes import record_planes
from btrkernels.models.simulate.scenes import KINDS, Scene, simulate_scene
from btrkernels.models.simulate.scenes.arrays import FREQUENCIES, SensorArray
from btrkernels.models.simulate.scenes.scene import bridged


@given(st.integers(0, 10**6), st.integers(32, 90), st.integers(32, 90))
def test_a_scene_has_the_size_asked_for_and_its_paths_lie_inside(seed, height, width):
    scene = simulate_scene(np.random.default_rng(seed), height, width)
    assert scene.image.shape == scene.label.shape == (height, width)
    assert scene.image.dtype == np.float32 and not np.isinf(scene.image).any()
    assert not (np.abs(scene.columns - (width - 1) / 2) > width / 2).any()
    assert np.isfinite(scene.columns[scene.sounding]).all()


@pytest.mark.parametrize("kind", KINDS)
def test_targets_are_brighter_than_the_rest(kind):
    scenes = [simulate_scene(np.random.default_rng(seed), 64, 64, kind=kind) for seed in range(40)]
    assert min(len(scene.columns) for scene in scenes) == 0 < 3 < max(len(scene.columns) for scene in scenes)
    ranks = [normal_scores(scene.image)[scene.label].mean() for scene in scenes if scene.label.sum() > 20]
    assert np.quantile(ranks, 0.1) > 0.2 and np.median(ranks) > 0.7


def test_an_unshaded_line_has_its_first_sidelobe_13_db_down_and_a_mirror_image():
    line = SensorArray((np.arange(16) - 7.5) / 2 + 0j, np.full(16, 1 / 16), np.ones(FREQUENCIES), "circle")
    beams = line.beams(720)
    pattern = np.abs(line.steering(beams)[0].conj() @ line.steering(np.radians(90))[0] / 16) ** 2
    assert pattern[[180, 540]] == pytest.approx(1, abs=1e-4)
    assert 10 * np.log10(pattern[195:215].max()) == pytest.approx(-13.15, abs=0.1)
    assert np.interp(np.pi / 2 + line.beam, beams, pattern) == pytest.approx(np.exp(-0.5), abs=0.04)


def test_only_short_pauses_between_sounds_are_bridged():
    active = np.isin(np.arange(40), (3, 14, 26))
    assert np.flatnonzero(bridged(active, 10)).tolist() == [*range(3, 15), 26]


def test_track_maps_hold_the_column_the_silence_and_the_rate_round_the_circle():
    rows = np.arange(90)
    path = 20.25 + 0.5 * rows
    sounding = (rows < 10) | (abs(rows - 35) < 5) | (rows > 80)
    share, heard, rate = track_maps(Scene(np.zeros((90, 32)), path[None] % 32, sounding[None], wrap=True))
    assert np.array_equal(share.sum(1), (rows < 40) | (rows > 80))
    assert share[0] @ np.arange(32) == 20.25 and share[22, [31, 0]].tolist() == [0.75, 0.25]
    assert np.array_equal(heard.max(1), sounding) and rate[share > 0] == pytest.approx(0.5)


@pytest.mark.parametrize("motion", [False, True])
def test_items_repeat_and_splits_differ(motion):
    train, validation = (SceneDataset(split, 9, 0, (64, 64), motion) for split in ("train", "validation"))
    assert train[5][0].equal(train[5][0]) and train[5][0].isfinite().all()
    assert not train[5][0].equal(validation[5][0])
    assert {each.shape for item in train for each in item} == {(3 if motion else 1, 64, 64)}


@pytest.mark.parametrize("rescale", [np.uint8, np.float16, lambda x: 1e-30 * x, lambda x: 3e200 * x - 1e209])
def test_record_planes_ignore_gain_and_offset(rescale):
    record = np.random.default_rng(0).integers(0, 256, (40, 50))
    assert record_planes(rescale(record)) == pytest.approx(record_planes(record), abs=1e-4)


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
