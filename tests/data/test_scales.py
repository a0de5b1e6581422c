"""One scale for a data set."""

import numpy as np
import pytest

from btrkernels.models.data.source import folder
from btrkernels.models.inference.preparation import Preparation
from btrkernels.models.inference.scales import Scale
from btrkernels.models.io.classes import IGNORE
from tests.data.folders import scene, write_pair
from tests.io.tiffs import write_tiff

IMAGE, LABELS = scene(0)


def loaded(root, images, **options):
    """The images as the network gets them, with their labels, and the stored scales."""
    for index, image in enumerate(images):
        write_pair(root, f"{index}.tif", LABELS, LABELS)
        write_tiff(root / f"images/{index}.tif", image)
    data = folder(root, **options)
    samples = sorted(
        [*data.train.samples, *data.validation.samples, *data.test.samples], key=lambda s: s.image
    )
    preparation = Preparation.of(data.metadata)
    return [sample.load(data.test.classes, preparation) for sample in samples], preparation.scales


@pytest.mark.parametrize(("dtype", "white", "peak"), [(np.uint16, 4095, 4096), (np.float32, 1, 1.01)])
def test_one_pixel_over_white_does_not_darken_its_image(tmp_path, dtype, white, peak):
    images = np.array([IMAGE * (white / 255)] * 5, dtype)
    images[0, 0, 0] = peak
    items, scales = loaded(tmp_path, images)
    assert list(scales.values()) == [Scale(0, white)]
    for image, _ in items:
        np.testing.assert_allclose(image[1:], IMAGE[1:] / 255, atol=1e-3)


def test_a_dark_image_stays_dark(tmp_path):
    items, _ = loaded(tmp_path, [IMAGE.astype(np.uint16) * gain for gain in (1, 16, 16, 16, 16)])
    np.testing.assert_allclose(16 * items[0][0], items[1][0], rtol=1e-6)


@pytest.mark.parametrize(("offset", "levels"), [(0, None), (90, "-30:90dB")])
def test_decibels_become_amplitudes(tmp_path, offset, levels):
    items, _ = loaded(tmp_path, [offset + 20 * np.log10(IMAGE / 255)] * 5, levels=levels)
    np.testing.assert_allclose(items[0][0], IMAGE / 255, atol=1e-4)


def test_no_data_is_unlabelled_and_an_undeclared_mark_is_asked_for(tmp_path):
    images = [np.where(np.arange(28) < 20, -9999, IMAGE / 255)] * 5
    with pytest.raises(ValueError, match=r"down to -9999.*--nodata"):
        loaded(tmp_path, images, classes="a=0 b=1 c=2")
    (image, labels), *_ = loaded(tmp_path, images, nodata=-9999)[0]
    np.testing.assert_array_equal(labels, np.where(np.arange(28) < 20, IGNORE, LABELS))
    assert 0 <= image.min() <= image.max() <= 1
