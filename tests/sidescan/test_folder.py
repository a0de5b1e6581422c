import itertools

import numpy as np
import pytest
from PIL import Image, ImageFilter

from btrkernels.models.data.classes import ClassMap
from btrkernels.models.data.folder import read_folder
from btrkernels.models.data.pictures import read_image, read_picture
from btrkernels.models.data.stems import distinct_stems
from btrkernels.models.data.targets import MARGIN, crops_around_targets
from tests.sidescan.folders import ENCODINGS, levels, palette, scene, write_group, write_pair


def assert_reads_as(folder, scenes, classes=None):
    samples, classes = read_folder(folder, classes)
    for sample, (image, labels) in zip(samples, scenes, strict=True):
        got_image, got_labels = sample.load(classes)
        np.testing.assert_allclose(got_image, image / 255, atol=1e-3)
        np.testing.assert_array_equal(got_labels, labels)
    return classes


@pytest.mark.parametrize(
    "names",
    [*itertools.combinations_with_replacement(ENCODINGS, 2), tuple(ENCODINGS)],
    ids="+".join,
)
def test_any_mix_of_encodings_gives_the_same_classes(tmp_path, names):
    scenes = write_group(tmp_path, len(names), [ENCODINGS[name] for name in names])
    samples, classes = read_folder(tmp_path)
    assert set(classes.names) == {"background", "highlight", "shadow"}
    for sample, (_, labels) in zip(samples, scenes, strict=True):
        named = np.array(classes.names)[sample.load(classes)[1]]
        np.testing.assert_array_equal(named, np.array(["background", "highlight", "shadow"])[labels])


def test_binary_masks_of_every_kind_mark_one_class(tmp_path):
    encodings = [
        levels(0, 1),
        levels(0, 255),
        levels(False, True, dtype=bool),
        levels((0, 0, 0), (0, 0, 255)),
        levels((0, 0, 0, 0), (0, 0, 0, 255)),
        lambda labels: palette(labels, np.zeros((2, 3), np.uint8)),
    ]
    classes = assert_reads_as(tmp_path, write_group(tmp_path, 6, encodings, classes=2))
    assert str(classes) == "background=0 target=1,255,#0000ff"


def test_grey_levels_join_the_class_that_looks_like_them(tmp_path):
    scenes = write_group(tmp_path, 4, [ENCODINGS["indices"], levels(0, 255, 128)])
    assert str(assert_reads_as(tmp_path, scenes)) == "background=0 highlight=1,255 shadow=2,128"


@pytest.mark.parametrize(
    "encoding", [levels(1, 2, 3), levels((255, 255, 255), (255, 0, 0), (0, 0, 255)), levels(50, 100, 200)]
)
def test_the_background_need_not_be_black(tmp_path, encoding):
    assert_reads_as(tmp_path, write_group(tmp_path, 3, [encoding]))


def test_a_white_canvas_mixes_with_a_black_one(tmp_path):
    encodings = [ENCODINGS["indices"], levels((255, 255, 255), (255, 0, 0), (0, 0, 255))]
    assert_reads_as(tmp_path, write_group(tmp_path, 4, encodings))


def test_masks_that_are_the_negative_of_the_others_are_refused(tmp_path):
    write_group(tmp_path, 5, [levels(0, 255)] * 3 + [levels(255, 0), levels(0, 255)], classes=2)
    with pytest.raises(ValueError, match=r"03\.png.*255 fills this mask"):
        read_folder(tmp_path)


def test_a_mask_without_one_class_keeps_the_numbers_of_the_others(tmp_path):
    scenes = write_group(tmp_path, 3, [ENCODINGS["grey"]])
    scenes[1][1][scenes[1][1] == 1] = 0
    ENCODINGS["grey"](scenes[1][1]).save(tmp_path / "masks/01.png")
    assert_reads_as(tmp_path, scenes)


def test_encodings_that_cannot_be_matched_ask_for_the_classes(tmp_path):
    flat, labels = np.full((24, 28), 90, np.uint8), scene(0)[1]
    write_pair(tmp_path, "a.png", flat, labels)
    write_pair(tmp_path, "b.png", flat, levels(0, 255, 128)(labels))
    with pytest.raises(ValueError, match=r"b\.png: cannot tell.*--classes"):
        read_folder(tmp_path)
    assert_reads_as(tmp_path, [(flat, labels)] * 2, ClassMap.parse("seabed=0 mine=1,white shade=2,128"))
    with pytest.raises(ValueError, match=r"b\.png: the value 128 is in none"):
        read_folder(tmp_path, ClassMap.parse("seabed=0 mine=1,255 shade=2"))


def test_two_palettes_for_the_same_indices_ask_for_the_classes(tmp_path):
    other = np.uint8([(0, 0, 0), (128, 0, 0), (0, 128, 0)])
    scenes = write_group(tmp_path, 2, [ENCODINGS["palette"], lambda labels: palette(labels, other)])
    with pytest.raises(ValueError, match=r"01\.png: palette index 1 is #800000 here.*--classes"):
        read_folder(tmp_path)
    assert_reads_as(tmp_path, scenes, ClassMap.parse("seabed=0 mine=red,maroon shade=lime,green"))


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
        read_folder(tmp_path)


def test_a_models_classes_are_found_in_another_encoding(tmp_path):
    scenes = write_group(tmp_path, 2, [levels(0, 255, 128)])
    trained = ClassMap.parse("background=0 highlight=1 shadow=2")
    samples, classes = read_folder(tmp_path, trained, other_encodings=True)
    np.testing.assert_array_equal(samples[0].load(classes)[1], scenes[0][1])


@pytest.mark.parametrize("text", ["target=1", "a=0 b=0", "a=0 a=1", "a=0 b", "a=0 b=nocolour", "a=0 b=1,"])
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
        ("e_mask.png", "e_mask.png"): lambda image: Image.fromarray(
            (image * (4095 / 255)).round().astype(np.uint16)
        ),
    }
    scenes = [scene(index, (20 + index, 40 - index)) for index in range(len(files))]
    for folder in ("Images", "MASKS"):
        (tmp_path / folder).mkdir()
        for stray in ("Thumbs.db", ".DS_Store", "._A.PNG", "desktop.ini"):
            (tmp_path / folder / stray).write_bytes(b"stray")
    for ((name, mask_name), encode), (image, labels) in zip(files.items(), scenes, strict=True):
        encode(image).save(tmp_path / "Images" / name)
        Image.fromarray(labels).save(tmp_path / "MASKS" / mask_name)
    assert_reads_as(tmp_path, scenes)


def as_jpeg(path, quality):
    Image.open(path).convert("RGB").save(path.with_suffix(".jpg"), quality=quality)
    path.unlink()


def through_jpeg(path):
    """Smeared, though the file no longer says so."""
    Image.open(path).rotate(20).save(path)  # edges along JPEG's blocks come through unharmed
    as_jpeg(path, 100)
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
        read_folder(tmp_path)


def test_a_class_one_pixel_thin_is_no_smear(tmp_path):
    image, labels = scene(0, classes=2)
    labels[-1] = 2
    write_pair(tmp_path, "a.png", image, ENCODINGS["grey"](labels))
    assert_reads_as(tmp_path, [(image, labels)])


def test_folders_without_data_are_explained(tmp_path):
    with pytest.raises(ValueError, match="no such folder"):
        read_folder(tmp_path / "absent")
    with pytest.raises(ValueError, match="found no images/ and masks/"):
        read_folder(tmp_path)
    write_group(tmp_path, 2, [levels(0, 0, 0)])
    with pytest.raises(ValueError, match="nothing is labelled"):
        read_folder(tmp_path)


def test_pictures_are_read_upright_and_grey_stays_grey(tmp_path):
    image = scene(0)[0]
    exif = Image.Exif()
    exif[0x0112] = 3  # upside down
    Image.fromarray(image[::-1, ::-1]).convert("RGB").save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(read_picture(tmp_path / "a.png"), image)
    Image.fromarray(np.float32([[np.nan, 1]])).save(tmp_path / "b.tif")
    with pytest.raises(ValueError, match=r"b\.tif: pixels must lie"):
        read_image(tmp_path / "b.tif")


def test_each_target_gets_one_crop_with_its_shadow(tmp_path):
    labels = np.zeros((100, 100), np.uint8)
    labels[40:50, 40:44], labels[40:50, 46:60], labels[:3, 95:] = 1, 2, 1
    write_pair(tmp_path, "a.png", 60 * labels, labels)
    samples, classes = read_folder(tmp_path)
    corner, middle = (crop.load(classes)[1] for crop in crops_around_targets(samples, classes))
    np.testing.assert_array_equal(corner, labels[: 3 + MARGIN, 95 - MARGIN :])
    np.testing.assert_array_equal(middle, labels[40 - MARGIN : 50 + MARGIN, 40 - MARGIN : 60 + MARGIN])


def test_repeated_stems_get_numbers_that_no_input_has(tmp_path):
    paths = [tmp_path / name for name in ("H/a.png", "L/A.tif", "a-2.png", "a.jpg")]
    assert distinct_stems(paths) == ["a", "A-3", "a-2", "a-4"]
