import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from btrkernels.models.simulate import sidescan as simulator
from btrkernels.models.simulate.export import write_crops
from btrkernels.models.simulate.sidescan import HIGHLIGHT, LENGTH, PIXEL, RADIUS, SEABEDS, SHADOW, Scene
from tests.data.folders import read

GEOMETRY = {"altitude": st.floats(8, 10), "ground_range": st.floats(12, 45)}


def middle_ping(scene):
    """Metres from the first highlight pixel to the end of the shadow, in the ping that has the most."""
    labels = simulator.render(scene, SEABEDS["mud"], np.random.default_rng(0))[1]
    ping = labels[(labels > 0).sum(axis=1).argmax()]
    assert np.flatnonzero(ping == HIGHLIGHT).max() + 1 == np.flatnonzero(ping == SHADOW).min()
    return np.count_nonzero(ping) * PIXEL


@given(**GEOMETRY)
def test_a_broadside_shadow_ends_where_the_tangent_ray_lands(altitude, ground_range):
    distance = np.hypot(ground_range, altitude - RADIUS)
    tangent = np.arctan2(altitude - RADIUS, ground_range) - np.arcsin(RADIUS / distance)
    first_echo = np.sqrt((distance - RADIUS) ** 2 - altitude**2)
    want = altitude / np.tan(tangent) - first_echo
    assert middle_ping(Scene(altitude, ground_range, 0.0)) == pytest.approx(want, abs=1.5 * PIXEL)


@given(**GEOMETRY)
def test_an_end_on_shadow_follows_from_similar_triangles(altitude, ground_range):
    near, far, above = ground_range - LENGTH / 2, ground_range + LENGTH / 2, altitude - 2 * RADIUS
    want = far * altitude / above - np.sqrt(near**2 + above**2 - altitude**2)
    assert middle_ping(Scene(altitude, ground_range, np.pi / 2)) == pytest.approx(want, abs=1.5 * PIXEL)


def test_crops_hold_the_whole_target_and_mud_has_the_higher_contrast():
    contrast = {}
    for seabed in SEABEDS:
        ratios = []
        for index in range(40):
            image, labels = simulator.simulate_crop(seabed, index)
            assert 20 <= min(image.shape) <= max(image.shape) <= 100
            assert np.count_nonzero(labels[1:-1, 1:-1]) == np.count_nonzero(labels)
            background, highlight, shadow = (image[labels == value].mean() for value in range(3))
            assert shadow < min(background, highlight)
            ratios.append(highlight / background)
        contrast[seabed] = np.median(ratios)
    assert contrast["mud"] > 1.5 * contrast["sand"] > 1.5


def test_written_crops_are_seeded_data_folders_and_are_never_overwritten(tmp_path):
    write_crops(tmp_path, {"mud": 3, "sand": 2}, seed=5)
    samples, classes = read(tmp_path)
    assert [sample.group for sample in samples] == ["mud"] * 3 + ["sand"] * 2
    assert str(classes) == "background=0 highlight=1 shadow=2"
    image = Image.open(samples[-1].image)
    assert np.array_equal(image, simulator.simulate_crop("sand", 1, seed=5)[0])
    assert not np.array_equal(image, simulator.simulate_crop("sand", 1, seed=6)[0])
    with pytest.raises(FileExistsError):
        write_crops(tmp_path, {"mud": 1})
