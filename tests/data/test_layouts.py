import pytest
from PIL import Image

from btrkernels.models.data.source import folder
from tests.data.folders import scene

# The paths of an image and its mask.
LAYOUTS = {
    "part first": ("{part}/images/{name}.png", "{part}/masks/{name}.png"),
    "part last": ("images/{part}/{name}.png", "annotations/{part}/{name}.png"),
    "in a group": ("site/{part}/imgs/{name}.png", "site/{part}/labels/{name}_label.png"),
    "Roboflow": ("{part}/{name}_jpg.rf.ab.jpg", "{part}/{name}_jpg.rf.ab_mask.png"),
    "PASCAL VOC": ("JPEGImages/{name}.jpg", "SegmentationClass/{name}.png"),
}


def write(root, layout, parts):
    for part, count in parts.items():
        names = [f"{part}{index}" for index in range(count)]
        for name in names:
            for pattern, pixels in zip(LAYOUTS[layout], scene(0), strict=True):
                (path := root / pattern.format(part=part, name=name)).parent.mkdir(
                    parents=True, exist_ok=True
                )
                Image.fromarray(pixels).save(path)
        if layout == "PASCAL VOC":
            (root / "ImageSets/Segmentation").mkdir(parents=True, exist_ok=True)
            (root / f"ImageSets/Segmentation/{part}.txt").write_text("\n".join(names))


def origins(data):
    return [
        [sample.image.name[:2] for sample in part.samples]
        for part in (data.train, data.validation, data.test)
    ]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_published_split_is_kept(tmp_path, layout):
    write(tmp_path, layout, {"train": 3, "valid": 1, "Test": 2})
    assert origins(folder(tmp_path)) == [["tr"] * 3, ["va"], ["Te"] * 2]


@pytest.mark.parametrize(
    ("parts", "want"),
    [
        ({"train": 8, "test": 3}, [["tr"] * 6, ["tr"] * 2, ["te"] * 3]),
        ({"train": 10, "val": 3}, [["tr"] * 8, ["va"] * 3, ["tr"] * 2]),
        ({"train": 10}, [["tr"] * 6, ["tr"] * 2, ["tr"] * 2]),
    ],
)
def test_a_part_that_is_not_published_comes_from_the_training_images(tmp_path, parts, want):
    write(tmp_path, "part first", parts)
    assert origins(folder(tmp_path)) == want


def test_roboflows_list_names_the_classes(tmp_path):
    write(tmp_path, "Roboflow", {"train": 5})
    (tmp_path / "train/_classes.csv").write_text(
        "Pixel Value, Class\n0, background\n1, sunken ship\n2, net\n"
    )
    assert folder(tmp_path).classes == ("background", "sunken ship", "net")
