import re
import shlex

import numpy as np
import pytest
from PIL import Image, ImageFilter

from btrkernels.models.data.source import folder as load
from btrkernels.models.data.targets import MARGIN, crops_around_targets
from btrkernels.models.io.classes import IGNORE, ClassMap
from tests.data.folders import ENCODINGS, levels, palette, read, scene, write_group, write_pair


def assert_reads_as(folder, scenes, classes=None):
    samples, classes = read(folder, classes)
    for sample, (_, labels) in zip(samples, scenes, strict=True):
        np.testing.assert_array_equal(sample.labels(classes), labels)
    return classes


def offered(folder):
    """The `--classes` lines that the refusal offers."""
    with pytest.raises(ValueError, match="--classes") as refusal:
        read(folder)
    return [shlex.split(line)[0] for line in re.findall(r"--classes ('[^']*')", str(refusal.value))]


@pytest.mark.parametrize("name", ENCODINGS)
def test_every_encoding_gives_the_same_classes(tmp_path, name):
    scenes = write_group(tmp_path, 2, [ENCODINGS[name]])
    samples, classes = read(tmp_path)
    for sample, (_, labels) in zip(samples, scenes, strict=True):
        named = np.array(classes.names)[sample.labels(classes)]
        np.testing.assert_array_equal(named, np.array(["background", "highlight", "shadow"])[labels])


@pytest.mark.parametrize("names", [("indices", "grey"), ("RGB", "16-bit"), ("grey as RGB", "palette")])
def test_mixed_encodings_stop_and_the_first_line_offered_reads_them(tmp_path, names):
    scenes = write_group(tmp_path, 4, [ENCODINGS[name] for name in names])
    assert_reads_as(tmp_path, scenes, offered(tmp_path)[0])


def test_binary_masks_of_every_kind_are_read(tmp_path):
    encodings = [
        levels(0, 1),
        levels(0, 255),
        levels(False, True, dtype=bool),
        levels((0, 0, 0), (0, 0, 255)),
        levels((0, 0, 0, 0), (0, 0, 0, 255)),
        lambda labels: palette(labels, np.zeros((2, 3), np.uint8)),
    ]
    scenes = write_group(tmp_path, 6, encodings, classes=2)
    assert offered(tmp_path)[0] == "background=0 target=1,255,#0000ff"
    assert_reads_as(tmp_path, scenes, "background=0 target=1,255,#0000ff")


def test_classes_that_never_share_a_mask_are_never_merged(tmp_path):
    write_group(tmp_path / "indices", 4, [levels(0, 1), levels(0, 2)], classes=2)
    assert str(read(tmp_path / "indices")[1]) == "background=0 class1=1 class2=2"
    write_group(tmp_path / "colours", 4, [levels((0,) * 3, c) for c in ((255,) * 3, (255, 0, 0))], classes=2)
    assert str(read(tmp_path / "colours")[1]) == "background=0 class1=255 class2=#ff0000"
    write_group(tmp_path / "unlike", 4, [levels(0, 1), levels(0, 100)], classes=2)
    assert offered(tmp_path / "unlike") == ["background=0 target=1,100", "background=0 class1=1 class2=100"]


def voc_palette(labels):
    colours = np.zeros((256, 3), np.uint8)
    colours[[1, 255]] = (128, 0, 0), (224, 224, 192)
    return palette(labels, colours)


@pytest.mark.parametrize("encode", [Image.fromarray, voc_palette])
@pytest.mark.parametrize("void", ["band", "outline", "beside a thin line"])
def test_255_beside_class_indices_is_unlabelled(tmp_path, encode, void):
    image, labels = scene(0, classes=2)
    if void == "outline":
        labels[(np.asarray(Image.fromarray(labels).filter(ImageFilter.MaxFilter())) > 0) & (labels == 0)] = (
            255
        )
    else:
        labels = labels if void == "band" else np.eye(*labels.shape, dtype=np.uint8)
        labels[-3:] = 255
    write_pair(tmp_path, "a.png", image, encode(labels))
    assert assert_reads_as(tmp_path, [(image, labels)]).names == ("background", "target")


def test_255_in_masks_of_its_own_may_be_unlabelled_or_not(tmp_path):
    write_group(tmp_path, 4, [levels(0, 1), levels(0, 255)], classes=2)
    assert offered(tmp_path)[:2] == ["background=0 target=1,255", "background=0 target=1 ignore=255"]


def test_255_without_any_0_may_be_the_background(tmp_path):
    scenes = write_group(tmp_path, 2, [levels(255, 1, 2)])
    assert_reads_as(tmp_path, scenes, offered(tmp_path)[0])


@pytest.mark.parametrize("strays", [(3,), (3, 252), (254,)])
@pytest.mark.parametrize("classes", [None, "background=0 target=255"])
def test_a_few_stray_values_join_the_value_that_they_all_but_equal(tmp_path, strays, classes):
    image, labels = scene(0, classes=2)
    mask = 255 * labels
    for stray in strays:
        mask.flat[np.flatnonzero(labels == (stray > 128))[:30:14]] = stray
    write_pair(tmp_path, "a.png", image, mask)
    assert assert_reads_as(tmp_path, [(image, labels)], classes).values(1)[0] == 255


def test_a_blank_mask_may_be_a_jpeg(tmp_path):
    scenes = write_group(tmp_path, 3, [levels(0, 255)], classes=2)
    scenes[0][1][:] = 0
    Image.fromarray(scenes[0][1]).save(tmp_path / "masks/00.png")
    as_jpeg(tmp_path / "masks/00.png", 75)
    assert_reads_as(tmp_path, scenes)


@pytest.mark.parametrize(
    "encoding", [levels(1, 2, 3), levels((255, 255, 255), (255, 0, 0), (0, 0, 255)), levels(50, 100, 200)]
)
def test_the_background_need_not_be_black(tmp_path, encoding):
    assert_reads_as(tmp_path, write_group(tmp_path, 3, [encoding]))


def test_a_white_canvas_beside_a_black_one_is_no_class(tmp_path):
    write_group(tmp_path, 4, [levels((shade,) * 3, (255, 0, 0)) for shade in (0, 255)], classes=2)
    with pytest.raises(ValueError, match="fills this mask as a background would"):
        read(tmp_path)


def test_masks_that_are_the_negative_of_the_others_are_refused(tmp_path):
    write_group(tmp_path, 5, [levels(0, 255)] * 3 + [levels(255, 0), levels(0, 255)], classes=2)
    with pytest.raises(ValueError, match=r"03\.png.*255 fills this mask"):
        read(tmp_path)


def test_a_mask_without_one_class_keeps_the_numbers_of_the_others(tmp_path):
    scenes = write_group(tmp_path, 3, [ENCODINGS["grey"]])
    scenes[1][1][scenes[1][1] == 1] = 0
    ENCODINGS["grey"](scenes[1][1]).save(tmp_path / "masks/01.png")
    assert_reads_as(tmp_path, scenes)


def test_encodings_that_cannot_be_matched_ask_for_the_classes(tmp_path):
    flat, labels = np.full((24, 28), 90, np.uint8), scene(0)[1]
    write_pair(tmp_path, "a.png", flat, labels)
    write_pair(tmp_path, "b.png", flat, levels(0, 255, 128)(labels))
    with pytest.raises(ValueError, match=r"b\.png: this mask holds 128, 255 where.*--classes"):
        read(tmp_path)
    assert_reads_as(tmp_path, [(flat, labels)] * 2, "seabed=0 mine=1,white shade=2,128")
    with pytest.raises(ValueError, match=r"b\.png: the value 128 is in none"):
        read(tmp_path, "seabed=0 mine=1,255 shade=2")


def test_two_palettes_for_the_same_indices_ask_for_the_classes(tmp_path):
    other = np.uint8([(0, 0, 0), (128, 0, 0), (0, 128, 0)])
    scenes = write_group(tmp_path, 2, [ENCODINGS["palette"], lambda labels: palette(labels, other)])
    with pytest.raises(ValueError, match=r"01\.png: palette index 1 is #800000 here.*--classes"):
        read(tmp_path)
    assert_reads_as(tmp_path, scenes, "seabed=0 mine=red,maroon shade=lime,green")


@pytest.mark.parametrize(
    ("name", "lossless", "lossy"),
    [("00.webp", {"lossless": True}, {}), ("00.tif", {}, {"compression": "jpeg"})],
)
def test_class_indices_are_read_only_from_lossless_files(tmp_path, name, lossless, lossy):
    scenes = write_group(tmp_path, 1)
    (tmp_path / "masks/00.png").unlink()
    Image.fromarray(scenes[0][1]).save(tmp_path / "masks" / name, **lossless)
    assert_reads_as(tmp_path, scenes)
    Image.fromarray(scenes[0][1]).save(tmp_path / "masks" / name, **lossy)
    with pytest.raises(ValueError, match="compression is lossy"):
        read(tmp_path)


def test_a_models_single_class_is_found_under_another_value_but_two_are_not_guessed(tmp_path):
    scenes = write_group(tmp_path / "one", 2, [levels(0, 255)], classes=2)
    samples, classes = read(tmp_path / "one", "bed=0 wreck=1", other_values=True)
    np.testing.assert_array_equal(samples[0].labels(classes), scenes[0][1])
    write_group(tmp_path / "two", 2, [levels(0, 255, 128)])
    with pytest.raises(ValueError, match="values with --classes"):
        read(tmp_path / "two", "background=0 highlight=1 shadow=2", other_values=True)


def test_class_names_may_hold_spaces():
    classes = ClassMap.parse(" sea  bed = 0  sunken ship=1, red ignore=255")
    assert (classes.names, classes.class_of[255]) == (("sea bed", "sunken ship"), IGNORE)
    assert str(classes) == "sea bed=0 sunken ship=1,#ff0000 ignore=255"


@pytest.mark.parametrize(
    "text", ["target=1", "a=0 b=0", "a=0 a=1", "a=0 b", "a=0 b=nocolour", "a=0 b=1,", "a=0 ignore=1"]
)
def test_bad_class_text_is_explained(text):
    with pytest.raises(ValueError, match="cannot read the classes"):
        ClassMap.parse(text)


def test_extensions_case_depths_sizes_and_stray_files(tmp_path):
    files = {
        ("A.PNG", "a.bmp"): Image.fromarray,
        ("b.TIF", "B.png"): lambda image: Image.fromarray(image.astype(np.uint16) * 257),
        ("c.v2.png", "c.v2.GIF"): lambda image: Image.fromarray(image).convert("RGBA"),
        ("caf\u00e9.png", "cafe\u0301.png"): Image.fromarray,
        ("d.tiff", "d_Mask.tif"): lambda image: Image.fromarray(image / np.float32(255)),
        ("e_mask.png", "e_mask.png"): Image.fromarray,
    }
    scenes = [scene(index, (20 + index, 40 - index)) for index in range(len(files))]
    for folder in ("Images", "MASKS"):
        (tmp_path / folder).mkdir()
        for stray in ("Thumbs.db", ".DS_Store", "._A.PNG", "desktop.ini"):
            (tmp_path / folder / stray).write_bytes(b"stray")
    for ((name, mask_name), encode), (image, labels) in zip(files.items(), scenes, strict=True):
        encode(image).save(tmp_path / "Images" / name)
        Image.fromarray(labels).save(tmp_path / "MASKS" / mask_name)
    classes, preparation = assert_reads_as(tmp_path, scenes), load(tmp_path).test.preparation
    for sample, (image, _) in zip(read(tmp_path)[0], scenes, strict=True):
        np.testing.assert_allclose(sample.load(classes, preparation)[0], image / 255, atol=1e-3)


def as_jpeg(path, quality):
    Image.open(path).convert("RGB").save(path.with_suffix(".jpg"), quality=quality)
    path.unlink()


def through_jpeg(path):
    """Smeared, though the file no longer says so."""
    Image.open(path).rotate(20).save(path)  # edges along JPEG's blocks come through unharmed
    as_jpeg(path, 90)
    Image.open(path.with_suffix(".jpg")).save(path)
    path.with_suffix(".jpg").unlink()


def smoothed(path):
    picture = Image.open(path)
    picture.resize((56, 48)).transform(picture.size, Image.AFFINE, (2, 0, 1, 0, 2, 0), Image.BILINEAR).save(
        path
    )


FAULTS = {
    "missing mask": (lambda path: path.unlink(), "no mask"),
    "missing image": (lambda path: (path.parents[1] / "images" / path.name).unlink(), "no image"),
    "size": (lambda path: Image.open(path).resize((9, 9), Image.NEAREST).save(path), "9×9.*28×24"),
    "truncated": (lambda path: path.write_bytes(path.read_bytes()[:50]), "not a readable picture"),
    "empty": (lambda path: path.write_bytes(b""), "not a readable picture"),
    "twin": (lambda path: Image.open(path).save(path.with_suffix(".tif")), "same name"),
    "jpeg": (lambda path: as_jpeg(path, 75), "JPEG-smeared"),
    "best jpeg": (lambda path: as_jpeg(path, 100), "JPEG-smeared"),
    "once a jpeg": (through_jpeg, "JPEG-smeared"),
    "blurred": (
        lambda path: Image.open(path).filter(ImageFilter.GaussianBlur(0.7)).save(path),
        "anti-aliased",
    ),
    "resampled": (smoothed, "anti-aliased"),
}


@pytest.mark.parametrize("encoding", ["grey", "RGB"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_file_is_named(tmp_path, fault, encoding):
    write_group(tmp_path, 3, [ENCODINGS[encoding]])
    damage, cause = FAULTS[fault]
    damage(tmp_path / "masks/01.png")
    with pytest.raises(ValueError, match=rf"01\.\w+: .*{cause}"):
        read(tmp_path)


def test_a_class_one_pixel_thin_is_no_smear(tmp_path):
    image, labels = scene(0, classes=2)
    labels[-1] = 2
    write_pair(tmp_path, "a.png", image, ENCODINGS["grey"](labels))
    assert_reads_as(tmp_path, [(image, labels)])


def test_folders_without_data_are_explained(tmp_path):
    with pytest.raises(ValueError, match="no such folder"):
        read(tmp_path / "absent")
    with pytest.raises(ValueError, match="found no images/ and masks/"):
        read(tmp_path)
    write_group(tmp_path, 2, [levels(0, 0, 0)])
    with pytest.raises(ValueError, match="nothing is labelled"):
        read(tmp_path)


def test_each_target_gets_one_crop_with_its_shadow(tmp_path):
    labels = np.zeros((100, 100), np.uint8)
    labels[40:50, 40:44], labels[40:50, 46:60], labels[:3, 95:] = 1, 2, 1
    write_pair(tmp_path, "a.png", 60 * labels, labels)
    samples, classes = read(tmp_path)
    corner, middle = (crop.labels(classes) for crop in crops_around_targets(samples, classes))
    np.testing.assert_array_equal(corner, labels[: 3 + MARGIN, 95 - MARGIN :])
    np.testing.assert_array_equal(middle, labels[40 - MARGIN : 50 + MARGIN, 40 - MARGIN : 60 + MARGIN])
