import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from btrkernels.models.data.augmentation import Augmentation, add_noise
from btrkernels.models.data.source import folder
from tests.data.folders import scene, write_group


def test_noise_is_one_of_the_papers_three_kinds():
    grey = np.full((200, 200), 0.5, np.float32)
    kinds = set()
    for seed in range(12):
        noisy = add_noise(grey, np.random.default_rng(seed))
        assert noisy.dtype == np.float32
        if np.mean(noisy != 0.5) < 0.5:
            kinds.add("salt and pepper")
            assert [np.mean(noisy == 0), np.mean(noisy == 1)] == pytest.approx([0.025, 0.025], rel=0.15)
        elif noisy.min() > 0:
            kinds.add("speckle")
            assert np.var(noisy / grey) == pytest.approx(0.05, rel=0.03)
        else:
            kinds.add("gaussian")  # clipped, so measured by its quartiles
            assert np.ptp(np.percentile(noisy, [25, 75])) / 1.349 == pytest.approx(0.05**0.5, rel=0.03)
    assert len(kinds) == 3


@given(crop=st.tuples(st.integers(1, 60), st.integers(1, 60)), seed=st.integers(0, 999))
def test_crops_and_flips_move_image_and_labels_together(crop, seed):
    labels = scene(seed, (40, 50))[1]
    augment = Augmentation(crop=crop, on_target=1, flip=True)
    image, labels = augment(labels.astype(np.float32), labels, np.random.default_rng(seed))
    assert labels.shape == crop
    assert labels.any()
    np.testing.assert_array_equal(image, labels)


@given(seed=st.integers(0, 999))
def test_a_turned_and_zoomed_window_keeps_its_target_and_invents_no_pixel(seed):
    labels = scene(seed, (40, 50))[1]
    augment = Augmentation(crop=(16, 24), on_target=1, turn=180, zoom=2)
    image, labels = augment(labels.astype(np.float32), labels, np.random.default_rng(seed))
    assert labels.any()
    np.testing.assert_array_equal(image, labels)


def test_windows_on_clutter_find_a_rock_that_others_mostly_miss():
    image = np.zeros((128, 128), np.float32)
    image[90:100, 20:30] = 1

    def found(share):
        augment = Augmentation(crop=(24, 24), on_clutter=share)
        labels = np.zeros(image.shape, np.uint8)
        return sum(augment(image, labels, np.random.default_rng(seed))[0].any() for seed in range(40))

    assert found(0) < 10 < 30 < found(1)


def test_all_four_flips_occur():
    labels = np.arange(4, dtype=np.uint8).reshape(2, 2)
    flip = Augmentation(flip=True)
    assert {flip(labels, labels, np.random.default_rng(seed))[1][0, 0] for seed in range(20)} == {0, 1, 2, 3}


def test_an_item_depends_on_seed_epoch_and_index_alone(tmp_path):
    write_group(tmp_path, 10)
    options = {"crop": (16, 16), "zoom": 1.3, "gain": 1.5, "flip": True, "noise": True}
    unbroken, resumed = (folder(tmp_path, **options).train for _ in range(2))
    earlier = [image for image, _ in unbroken]
    for dataset in (unbroken, resumed):
        dataset.set_epoch(1)
    np.testing.assert_array_equal(unbroken[3][0], resumed[3][0])
    assert not np.array_equal(unbroken[3][0], earlier[3])


def test_class_frequencies_come_from_the_training_fold_alone(tmp_path):
    write_group(tmp_path / "a", 10)
    write_group(tmp_path / "b", 10, seed=1, shape=(40, 40))
    data = folder(tmp_path, group="a")
    assert data.train.class_pixels().tolist() == [6 * (24 * 28 - 80), 6 * 32, 6 * 48]
    assert {sample.group for sample in data.test.samples} == {"a", "b"}


def test_resizing_invents_no_class(tmp_path):
    write_group(tmp_path, 5, [lambda labels: (labels == 2).astype(np.uint8) * 2])
    image, labels = folder(tmp_path, classes="a=0 b=1 c=2", resize=32).test[0]
    assert image.shape == (1, 32, 32)
    assert set(np.unique(labels)) == {0, 2}
