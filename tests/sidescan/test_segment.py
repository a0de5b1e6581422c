import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from typer.testing import CliRunner

from btrkernels.models.cli import app
from btrkernels.models.data.classes import ClassMap
from btrkernels.models.data.masks import read_values
from btrkernels.models.sidescan import segmenter as tiling
from btrkernels.models.sidescan.overlay import mask_picture, overlay_picture
from btrkernels.models.sidescan.segmenter import Segmenter, spans
from btrkernels.models.training.loop import train
from btrkernels.models.training.recipe import load_recipe
from tests.sidescan.folders import ENCODINGS, scene, write_group


def trained(root, **data):
    write_group(root / "data", 10, [ENCODINGS["grey"]])
    settings = {
        "network.width": 8,
        "network.depth": 1,
        "network.batch_norm": True,
        "optimizer.learning_rate": 0.01,
        "training.steps": 100,
        "training.batch_size": 4,
        "training.validate_every": 50,
        "training.mixed_precision": "no",
    }
    data |= {"path": str(root / "data"), "noise": False}
    recipe = load_recipe("seabed", settings | {f"data.{key}": value for key, value in data.items()})
    train(recipe, root / "run", quiet=True)
    return root / "run"


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("native"), resize=None, crop=[16, 16])


@pytest.fixture(scope="module")
def resized(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("resized"))


def segment(run, *images, out):
    arguments = ["segment", run, *images, "--out", out]
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def iou(got, want):
    return ((got == want) & (want > 0)).sum() / ((got > 0) | (want > 0)).sum()


@given(length=st.integers(1, 3000), margin=st.integers(0, 40), core=st.integers(1, 300))
def test_tiles_keep_each_pixel_once_and_away_from_inner_edges(length, margin, core):
    parts = spans(length, core + 2 * margin, margin)
    assert [i for _, kept in parts for i in range(kept.start, kept.stop)] == list(range(length))
    for seen, kept in parts:
        assert 0 <= seen.start < seen.stop <= min(length, seen.start + core + 2 * margin)
        assert seen.start == 0 or kept.start - seen.start >= margin
        assert seen.stop == length or seen.stop - kept.stop >= margin


@pytest.mark.parametrize("model", ["native", "resized"])
def test_masks_and_overlays_have_each_images_size_and_the_training_masks_values(request, tmp_path, model):
    scenes = {name: scene(99, shape) for name, shape in (("a.png", (25, 31)), ("b.TIF", (29, 26)))}
    for name, (image, _) in scenes.items():
        Image.fromarray(image if name == "a.png" else image.astype(np.uint16) * 257).save(tmp_path / name)
    (tmp_path / "Thumbs.db").write_bytes(b"stray")
    result = segment(request.getfixturevalue(model), tmp_path, out=tmp_path / "out")
    assert result.exit_code == 0
    assert "background=0 highlight=128 shadow=255" in result.output
    for name, (_, labels) in scenes.items():
        mask = np.asarray(Image.open(tmp_path / f"out/{name[0]}.mask.png"))
        assert iou(mask, np.array([0, 128, 255])[labels]) > 0.7
        assert Image.open(tmp_path / f"out/{name[0]}.overlay.png").size == labels.shape[::-1]


def test_a_strip_in_tiles_matches_the_strip_in_one_piece(native, monkeypatch):
    strip, labels = (np.tile(array, (50, 2)) for array in scene(99))
    tiled = Segmenter(native)(strip, 255)
    monkeypatch.setattr(tiling, "TILE", len(strip))
    assert iou(tiled, Segmenter(native)(strip, 255)) > 0.98
    assert iou(tiled, labels) > 0.9


def test_a_long_strip_costs_its_class_map_and_a_few_tiles(native):
    segmenter, sizes = Segmenter(native), []
    segmenter.network.register_forward_pre_hook(lambda _, inputs: sizes.append(inputs[0].numel()))
    strip = np.zeros((40_000, 64), np.uint8)
    tracemalloc.start()
    segmenter(strip, 255)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert max(sizes) <= tiling.TILE**2
    assert peak < 1.5 * strip.nbytes


def test_images_in_one_batch_get_the_masks_that_they_get_alone(resized):
    segmenter = Segmenter(resized)
    images = [(scene(seed, (20 + seed % 9, 30))[0], 255) for seed in range(40)]
    for image, together in zip(images, segmenter.segment_all(images), strict=True):
        np.testing.assert_array_equal(together, segmenter(*image))


def test_a_model_of_crops_warns_of_a_much_larger_image(native, resized, tmp_path):
    Image.fromarray(np.tile(scene(0)[0], (5, 1))).save(tmp_path / "strip.png")
    assert "warning" in segment(resized, tmp_path / "strip.png", out=tmp_path / "a").output
    assert "warning" not in segment(native, tmp_path / "strip.png", out=tmp_path / "b").output


def test_a_bad_file_is_named_and_the_others_are_still_segmented(native, tmp_path):
    (tmp_path / "a.png").write_bytes(b"not a picture")
    for name in ("b.png", "B.bmp"):
        Image.new("L", (1, 1)).save(tmp_path / name)
    result = segment(native, tmp_path, out=tmp_path / "out")
    assert result.exit_code == 1
    assert "a.png: not a readable picture" in result.output
    assert {path.name for path in tmp_path.glob("out/*.mask.png")} == {"B.mask.png", "b-2.mask.png"}


def test_an_input_is_never_overwritten(native, tmp_path):
    for name in ("a.png", "a.mask.png"):
        Image.new("L", (8, 8)).save(tmp_path / name)
    with pytest.raises(FileExistsError, match=r"a\.mask\.png is an input"):
        segment(native, tmp_path, out=tmp_path)


@pytest.mark.parametrize("image", [np.full((8, 8), 200), np.zeros((8, 8, 3)), np.full((8, 8), np.nan)])
def test_an_array_out_of_range_or_shape_is_refused(native, image):
    with pytest.raises(ValueError, match="from 0 to white"):
        Segmenter(native)(image)


@pytest.mark.parametrize(
    "text", ["a=0 b=1 c=2", "a=255 b=0 c=7", "a=0 b=300 c=65535", "a=white b=red c=#000080"]
)
def test_a_written_mask_reads_back_as_its_classes(tmp_path, text):
    classes, labels = ClassMap.parse(text), scene(0)[1]
    mask_picture(labels, classes).save(tmp_path / "mask.png")
    np.testing.assert_array_equal(classes.apply(read_values(tmp_path / "mask.png")), labels)


def test_an_overlay_tints_the_labelled_pixels_alone():
    image, labels = scene(0)
    overlay = np.asarray(overlay_picture(image, 255, labels, 3).convert("RGB")).astype(int)
    np.testing.assert_array_equal(np.ptp(overlay, axis=2) > 0, labels > 0)
    np.testing.assert_allclose(overlay[..., 0][labels == 0], image[labels == 0], atol=2)
