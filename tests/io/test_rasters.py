import os
import tracemalloc

import numpy as np
import pytest
from PIL import Image

from btrkernels.models.inference.preparation import Preparation, PreparedImage
from btrkernels.models.io import rasters
from btrkernels.models.io.rasters import open_raster
from tests.data.folders import scene

from .tiffs import write_tiff

IMAGE = scene(0)[0]


def grey(path):
    raster = open_raster(path)
    return raster.grey(raster.whole)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_pictures_are_read_upright_and_grey_stays_grey(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 3  # upside down
    Image.fromarray(IMAGE[::-1, ::-1]).convert("RGB").save(tmp_path / f"a{suffix}", exif=exif)
    np.testing.assert_array_equal(grey(tmp_path / f"a{suffix}")[0], IMAGE)


def test_a_16_bit_tiff_keeps_its_depth_and_its_alpha_marks_no_data(tmp_path):
    bands = np.array([IMAGE * 200.0, 65535 * (IMAGE > 90)], np.uint16)
    values, missing = grey(write_tiff(tmp_path / "a.tif", bands, alpha="yes"))
    np.testing.assert_array_equal([values, missing], [bands[0], IMAGE <= 90])


def test_no_page_or_band_is_dropped(tmp_path):
    Image.fromarray(IMAGE).save(tmp_path / "a.tif", save_all=True, append_images=[Image.fromarray(~IMAGE)])
    with pytest.raises(ValueError, match=r"a\.tif: it has 2 pages"):
        open_raster(tmp_path / "a.tif")
    with pytest.raises(ValueError, match=r"b\.tif: it has 2 band"):
        open_raster(write_tiff(tmp_path / "b.tif", np.array([IMAGE, IMAGE])))


@pytest.mark.parametrize("name", [os.fsdecode(b"caf\xe9.tif"), "a!b?c#d.tif", "声 ü.tif"])
def test_a_tiff_of_any_name(tmp_path, name):
    np.testing.assert_array_equal(
        grey(write_tiff(tmp_path / "a.tif", IMAGE).rename(tmp_path / name))[0], IMAGE
    )


def test_a_picture_too_large_for_pillow_is_read_in_windows(tmp_path, monkeypatch):
    Image.fromarray(IMAGE).save(tmp_path / "a.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    np.testing.assert_array_equal(open_raster(tmp_path / "a.png").grey(np.s_[3:9, 5:20])[0], IMAGE[3:9, 5:20])
    monkeypatch.setattr(rasters, "MAX_PIXELS", 100)
    with pytest.raises(ValueError, match="limit of 100 pixels"):
        open_raster(tmp_path / "a.png")


def test_a_mosaic_is_never_whole_in_memory(tmp_path):
    mosaic = np.resize(IMAGE / np.float32(255), (5000, 5000))
    path = write_tiff(tmp_path / "a.tif", mosaic)
    tracemalloc.start()
    window, _ = PreparedImage(open_raster(path), Preparation(normalize=True)).network_input(
        np.s_[0:512, 0:512]
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < mosaic.nbytes / 3
    np.testing.assert_allclose(window / window[0, 0], mosaic[:512, :512] / mosaic[0, 0], rtol=1e-5)
