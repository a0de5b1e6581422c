import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from btrkernels.models.inference.components import Regions
from btrkernels.models.inference.contacts import Prediction, find_contacts, shadow_class
from btrkernels.models.inference.sparse_map import SparseMap
from btrkernels.models.training.detection import ContactScores, count_contacts

NAMES = ("seabed", "highlight", "shadow")


def certain(labels):
    return Prediction(labels, np.full_like(labels, 255))


def painted(*boxes, shape=(100, 200)):
    labels = np.zeros(shape, np.uint8)
    for index, box in boxes:
        labels[box] = index
    return labels


@settings(max_examples=40, derandomize=True)
@given(seed=st.integers(0, 999), reach=st.integers(1, 5), density=st.sampled_from([0, 0.02, 0.1, 0.5, 1]))
def test_regions_are_scipys_components_of_the_dilated_map(seed, reach, density):
    rng = np.random.default_rng(seed)
    mask, other = rng.random((2, *rng.integers(1, 40, 2))) < density
    weights = rng.integers(256, size=mask.shape, dtype=np.uint8)
    want, count = ndimage.label(ndimage.maximum_filter(mask, reach, mode="constant"), np.ones((3, 3)))
    parts = [mask & (want == number) for number in range(1, count + 1)]
    regions = Regions.of(mask, 1, reach, weights)
    shared = regions.overlaps(Regions.of(other, 1, reach)).toarray().sum(axis=1)
    got = np.column_stack([regions.areas(), regions.centres(), regions.mean_weights(), shared])
    rows = [(p.sum(), *np.argwhere(p).mean(0)[::-1], weights[p].mean(), other[p].sum()) for p in parts]
    np.testing.assert_allclose(sorted(got.round(6).tolist()), sorted(np.round(rows, 6).tolist()))


@settings(max_examples=20, derandomize=True)
@given(seed=st.integers(0, 999), density=st.sampled_from([0, 0.1, 1]))
def test_a_sparse_map_gives_back_what_was_written(seed, density):
    rng, sparse = np.random.default_rng(seed), SparseMap()
    dense = rng.integers(256, size=(12, 20), dtype=np.uint8) * (rng.random((12, 20)) < density)
    for window in np.s_[0:5, 0:20], np.s_[5:12, 7:20], np.s_[5:12, 0:7]:
        sparse[window] = dense[window]
    np.testing.assert_array_equal(sparse[3:12, 0:20], dense[3:])


@pytest.mark.parametrize("degrees", [0, 20, 45, 90, 150])
def test_a_bar_and_its_shadow_are_measured_at_any_heading(degrees):
    rows, columns = np.mgrid[-100:100, -100:100] + 0.5
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    along, across = columns * cos + rows * sin, rows * cos - columns * sin
    labels = np.select([abs(across) < 5, (across > 7) & (across < 32)], [1, 2]) * (abs(along) < 30)
    (contact,) = find_contacts(certain(labels.astype(np.uint8)), NAMES)
    assert contact.centre == pytest.approx([99.5, 99.5])
    assert contact.size() == pytest.approx((60, 10, 25), abs=1.5 if degrees % 90 else 1e-9)


def test_an_oblique_objects_shadow_is_measured_along_the_sound():
    labels = painted()
    for row in range(40):
        labels[20 + row, 20 + row : 28 + row], labels[20 + row, 28 + row : 58 + row] = 1, 2
    assert find_contacts(certain(labels), NAMES)[0].size().shadow_length == pytest.approx(30, abs=1.01)


def test_a_shadow_belongs_to_the_contact_that_it_borders_most_and_is_none_itself():
    labels = painted(
        (1, np.s_[10:30, 10:15]), (2, np.s_[10:30, 15:55]), (3, np.s_[19:21, 58:60]), (2, np.s_[70:80, 70:99])
    )
    contacts = find_contacts(certain(labels), (*NAMES, "rock"))
    assert {each.class_name: each.size() for each in contacts} == {
        "highlight": pytest.approx((20, 5, 40)),
        "rock": (2, 2, None),
    }


@pytest.mark.parametrize(
    ("names", "want"),
    [(("a", "b", "Acoustic_Shadows"), 2), (("a", "b", "shadowgraph"), None), (("a", "shadow"), None)],
)
def test_the_shadow_is_known_by_its_name(names, want):
    assert shadow_class(names) == want


def test_contacts_are_ranked_and_floored_by_their_mean_probability():
    labels = painted((1, np.s_[0:1, 0:1]), (1, np.s_[50:52, 50:60]))
    confidence = painted((153, np.s_[0, 0]), (255, np.s_[50]), (153, np.s_[51]))
    for floor, want in {0: [0.8, 0.6], 0.7: [0.8], 0.9: []}.items():
        contacts = find_contacts(Prediction(labels, confidence), NAMES, floor)
        assert [contact.confidence for contact in contacts] == pytest.approx(want)


@pytest.mark.parametrize(
    ("boxes", "found", "false"),
    [
        ([], 0, 0),
        ([np.s_[12:22, 12:52], np.s_[40:50, 10:50]], 2, 0),
        ([np.s_[10:20, 10:22], np.s_[10:20, 38:50]], 1, 1),  # one object, twice
        ([np.s_[10:50, 10:50]], 1, 0),  # two objects as one
        ([np.s_[:, :]], 0, 1),
        ([np.s_[15, 15], np.s_[90:, 90:]], 0, 2),
    ],
)
def test_each_contact_finds_at_most_one_object(boxes, found, false):
    labels = painted((1, np.s_[10:20, 10:50]), (1, np.s_[40:50, 10:50]), (2, np.s_[70:80, :9]))
    counts = count_contacts(certain(painted(*((1, box) for box in boxes))), labels, NAMES, 0)
    rates = {"detection_rate": found / 2, "false_contacts_per_image": false / 4}
    want = {"highlight": {"objects": 2, "found": found, "false_contacts": false, **rates}}
    assert ContactScores(NAMES, counts, 4, 0).as_dict() == want
