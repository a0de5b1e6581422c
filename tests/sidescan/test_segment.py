import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from typer.testing import CliRunner

from btrkernels.models import Segmenter, evaluate
from btrkernels.models.cli import app
from btrkernels.models.data.source import folder
from btrkernels.models.inference.preparation import TILE, Preparation, PreparedImage
from btrkernels.models.inference.windows import even_spans, spans
from btrkernels.models.io.classes import ClassMap
from btrkernels.models.io.rasters import Raster
from btrkernels.models.sidescan.overlay import overlay
from btrkernels.models.training.loop import train
from btrkernels.models.training.recipe import load_recipe
from btrkernels.models.training.scoring import score
from tests.data.folders import ENCODINGS, scene, write_group, write_pair
from tests.io.tiffs import write_tiff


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
def normalizing(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("normalizing"), resize=None, crop=[16, 16], normalize=True)


@pytest.fixture(scope="module")
def resized(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("resized"))


def segment(run, *images, out):
    arguments = ["segment", run, *images, "--out", out]
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def iou(got, want):
    return ((got == want) & (want > 0)).sum() / ((got > 0) | (want > 0)).sum()


@pytest.mark.parametrize("cut", [spans, even_spans])
@given(length=st.integers(1, 3000), margin=st.integers(0, 40), core=st.integers(1, 300))
def test_tiles_keep_each_pixel_once_and_away_from_inner_edges(cut, length, margin, core):
    parts = cut(length, core + 2 * margin, margin)
    assert [i for _, kept in parts for i in range(kept.start, kept.stop)] == list(range(length))
    for seen, kept in parts:
        assert 0 <= seen.start < seen.stop <= min(length, seen.start + core + 2 * margin)
        assert seen.start == 0 or kept.start - seen.start >= margin
        assert seen.stop == length or seen.stop - kept.stop >= margin


@pytest.mark.parametrize("model", ["native", "resized"])
def test_masks_and_overlays_have_each_images_size_and_the_training_masks_values(request, tmp_path, model):
    scenes = {name: scene(99, shape) for name, shape in (("a.png", (25, 31)), ("b.TIF", (29, 26)))}
    for name, (image, _) in scenes.items():
        Image.fromarray(image).save(tmp_path / name)
    (tmp_path / "Thumbs.db").write_bytes(b"stray")
    result = segment(request.getfixturevalue(model), tmp_path, out=tmp_path / "out")
    assert result.exit_code == 0
    assert "background=0 highlight=128 shadow=255" in result.output
    for name, (_, labels) in scenes.items():
        mask = np.asarray(Image.open(tmp_path / f"out/{name[0]}.mask.png"))
        assert iou(mask, np.array([0, 128, 255])[labels]) > 0.7
        assert Image.open(tmp_path / f"out/{name[0]}.overlay.png").size == labels.shape[::-1]


def test_a_strip_in_tiles_matches_the_strip_in_one_piece(native):
    strip, labels = (np.tile(array, (50, 2)) for array in scene(99))
    tiled = Segmenter(native)(strip, 255)
    whole = Segmenter(native)
    whole.preparation = replace(whole.preparation, window=None)
    assert iou(tiled, whole(strip, 255)) > 0.98
    assert iou(tiled, labels) > 0.9


def test_a_long_strip_costs_its_class_map_and_a_few_tiles(native):
    segmenter, sizes = Segmenter(native), []
    segmenter.network.register_forward_pre_hook(lambda _, inputs: sizes.append(inputs[0].numel()))
    strip = np.zeros((100_000, 64), np.uint8)
    tracemalloc.start()
    segmenter(strip, 255)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert max(sizes) <= TILE**2
    assert peak < strip.nbytes + 8 * 2**20


def test_images_in_one_batch_get_the_masks_that_they_get_alone(resized):
    segmenter = Segmenter(resized)
    images = [scene(seed, (20 + seed % 9, 30))[0] for seed in range(40)]
    prepared = [PreparedImage(Raster.of(image), segmenter.preparation) for image in images]
    for image, together in zip(images, segmenter.segment(prepared), strict=True):
        np.testing.assert_array_equal(together, segmenter(image))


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


@pytest.mark.parametrize("image", [np.full((8, 8), 200), np.full((8, 8), 200.0), np.zeros((8, 8, 3))])
def test_an_array_out_of_range_or_shape_is_refused(native, image):
    with pytest.raises(ValueError, match=r"black and white|must be \(H, W\)"):
        Segmenter(native)(image)


@pytest.mark.parametrize(
    "text",
    [
        "a=0 b=1 c=2",
        "a=0 b=1 c=red ignore=255",
        "a=255 b=0 c=7",
        "a=0 b=300 c=65535",
        "a=white b=red c=#000080",
    ],
)
def test_a_written_mask_reads_back_as_its_classes(tmp_path, text):
    classes, labels = ClassMap.parse(text), scene(0)[1]
    labels[0] = 255
    with (tmp_path / "mask.png").open("wb") as file:
        classes.write(labels, file)
    labels[0] *= "ignore" in text
    np.testing.assert_array_equal(classes.read(tmp_path / "mask.png"), labels)


def test_an_overlay_tints_the_labelled_pixels_alone():
    image, labels = scene(0)
    bands, palette = overlay(PreparedImage(Raster.of(image), Preparation()), labels, 3)
    picture = palette[np.concatenate(list(bands))].astype(int)
    np.testing.assert_array_equal(np.ptp(picture, axis=2) > 0, labels > 0)
    np.testing.assert_allclose(picture[..., 0][labels == 0], image[labels == 0], atol=2)


def mask_of(run, path, *options):
    assert segment(run, path, *options, out=path.parent / "out").exit_code == 0
    return np.asarray(Image.open(path.parent / f"out/{path.stem}.mask.png"))


def test_a_users_file_is_replaced_only_with_overwrite(native, tmp_path):
    write_pair(tmp_path, "a.png", *scene(0))
    (label := tmp_path / "masks/a.mask.png").write_text("mine")
    with pytest.raises(FileExistsError, match=r"a\.mask\.png exists.*--overwrite"):
        segment(native, tmp_path / "images", out=tmp_path / "masks")
    assert label.read_text() == "mine" and not (tmp_path / "masks/a.overlay.png").exists()
    assert segment(native, tmp_path / "images", "--overwrite", out=tmp_path / "masks").exit_code == 0
    assert Image.open(label).size == (28, 24)


def test_a_kind_of_file_that_training_never_saw_needs_its_levels(native, tmp_path):
    image, labels = scene(99)
    Image.fromarray(image.astype(np.uint16) * 16).save(path := tmp_path / "deep.png")
    assert "--levels 0:4095" in segment(native, path, out=tmp_path / "out").output
    assert iou(mask_of(native, path, "--levels", "0:4095"), np.array([0, 128, 255])[labels]) > 0.9


STORED = {
    "12-bit": lambda image: (image * 16.0).astype(np.uint16),
    "float64": lambda image: image / 255,
    "dB": lambda image: 20 * np.log10(image / 255, dtype=np.float32),
}


@pytest.mark.parametrize("form", STORED)
def test_a_normalizing_model_reads_any_depth_and_decibels_alike(normalizing, tmp_path, form):
    image = scene(99)[0]
    got = mask_of(normalizing, write_tiff(tmp_path / "a.tif", STORED[form](image)))
    assert iou(got, np.array([0, 128, 255])[Segmenter(normalizing)(image)]) > 0.98


@pytest.mark.parametrize(
    ("mark", "declared", "options"),
    [(np.nan, None, ()), (-9999, -9999, ()), (255, 255, ()), (-9999, None, ("--nodata", "-9999"))],
)
def test_no_data_is_neither_signal_nor_part_of_the_gain(normalizing, tmp_path, mark, declared, options):
    image, labels = scene(99)
    padded = np.pad(
        image.astype(np.uint8 if mark == 255 else np.float32), ((0, 0), (0, 70)), constant_values=mark
    )
    mask = mask_of(normalizing, write_tiff(tmp_path / "a.tif", padded, nodata=declared), *options)
    assert not mask[:, 28:].any()
    assert iou(mask[:, :28], np.array([0, 128, 255])[labels]) > 0.9


def test_every_window_of_a_strip_has_the_gain_that_training_would_give_it(normalizing, tmp_path):
    strip = np.tile(scene(0)[0], (50, 1))
    strip[600:] //= 3
    segmenter, seen = Segmenter(normalizing), []
    segmenter.network.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[0][:, 0].numpy()))
    segmenter(strip)
    for index in range(5):
        write_pair(tmp_path, f"{index}.png", strip, np.tile(scene(0)[1], (50, 1)))
    whole = folder(tmp_path, normalize=True).test[0][0][0]
    assert len(seen) == 3
    np.testing.assert_array_equal(seen[0], whole[: len(seen[0])])
    np.testing.assert_array_equal(seen[-1], whole[-len(seen[-1]) :])


@pytest.mark.parametrize("model", ["normalizing", "resized"])
def test_evaluate_scores_the_masks_that_segment_writes_in_its_windows(request, tmp_path, model):
    run, want = request.getfixturevalue(model), np.zeros((3, 3), int)
    for name, repeats in {"a": (1, 1), "b": (45, 2), "c": (3, 25)}.items():
        image, labels = (np.tile(array, repeats) for array in scene(50))
        write_pair(tmp_path, f"{name}.png", image, ENCODINGS["grey"](labels))
        np.add.at(want, (labels, mask_of(run, tmp_path / f"images/{name}.png") // 127), 1)
    network, sizes = Segmenter(run).network, []
    network.register_forward_pre_hook(lambda _, inputs: sizes.append(inputs[0].shape[2:]))
    assert evaluate(run, tmp_path, network=network).confusion.tolist() == want.tolist()
    assert max(map(max, sizes)) <= TILE


def test_validation_sees_segments_windows_and_each_pixel_once(normalizing, tmp_path):
    image, labels = (np.tile(array, (45, 2)) for array in scene(50))
    for index in range(5):
        write_pair(tmp_path, f"{index}.png", image, labels)
    data, segmenter, want = folder(tmp_path, normalize=True), Segmenter(normalizing), np.zeros((3, 3), int)
    np.add.at(want, (labels, segmenter(image)), 1)
    assert score(segmenter.network, data.validation, data).confusion.tolist() == want.tolist()


def test_logits_that_are_not_finite_are_an_error(native):
    segmenter = Segmenter(native)
    segmenter.network.register_forward_hook(lambda _, inputs, logits: logits * torch.inf)
    data = folder(native.with_name("data"))
    for call in (
        lambda: segmenter(scene(0)[0]),
        lambda: evaluate(native, network=segmenter.network),
        lambda: evaluate(native, data, network=segmenter.network),
    ):
        with pytest.raises(FloatingPointError, match="not finite"):
            call()


def test_evaluate_counts_the_contacts_that_segment_lists(native, tmp_path):
    image, labels = (np.tile(np.pad(array, 6, "edge"), (1, 3)) for array in scene(99))
    labels[:, :40] = 0  # so the first of the three objects is a false contact
    write_pair(tmp_path, "a.png", image, ENCODINGS["grey"](labels))
    assert "3 contact(s)" in segment(native, tmp_path / "images", out=tmp_path / ".out").output
    assert len(Segmenter(native).contacts(image)) == 3
    for floor, want in {"0": (2, 2, 1, 1.0, 1.0), "1": (2, 0, 0, 0.0, 0.0)}.items():
        arguments = ["evaluate", str(native), "--data", str(tmp_path), "--json", "--min-confidence", floor]
        report = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)
        assert tuple(report["contacts"]["highlight"].values()) == want
