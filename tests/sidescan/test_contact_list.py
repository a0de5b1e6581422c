import csv
import json

import numpy as np
import pytest
import rasterio
import torch
from PIL import ExifTags, Image
from rasterio.control import GroundControlPoint
from rasterio.transform import Affine

from btrkernels.models import Segmenter
from btrkernels.models.inference.preparation import Preparation
from btrkernels.models.networks.checkpoint import Checkpoint
from btrkernels.models.sidescan.files import segment_files
from btrkernels.models.sidescan.georeference import parse_crs

FOOT = 1200 / 3937
# At 60° N on WGS 84, metres in a degree of longitude and of latitude.
EAST, NORTH = 55_800.0, 111_412.3
CENTRED = Affine.translation(-50, -30)  # puts the contact's centre at a grid's origin
UTM = Affine(0.1, 0, 500_000, 0, -0.1, 0) @ CENTRED
HARBOUR = 'LOCAL_CS["harbour",UNIT["foot",0.3048],AXIS["Easting",EAST],AXIS["Northing",NORTH]]'


class Levels(torch.nn.Module):
    """White is an object and black is shadow. The object's probability is 0.8."""

    def forward(self, images):
        return torch.cat([(images - 0.5).abs() < 0.3, images > 0.8, images < 0.2], 1) * np.log(8)


def segment(path, classes="seabed=0 @wreck=128 shadow=255", floor=None, **options):
    config = {
        "classes": ["seabed", "@wreck", "shadow"],
        "data": {"classes": classes, **Preparation(window=(96, 96)).stored()},
        "recipe": {"training": {"mixed_precision": "no"}, "contacts": {"min_confidence": floor}},
    }
    segmenter = Segmenter(Checkpoint(config, {}, {}), network=Levels())
    assert segment_files(segmenter, segmenter.classes, [path], path.parent / "out", **options)
    with (path.parent / "out/a.contacts.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def scene():
    """An object of 40 columns by 10 rows, across the seam of two windows, and 15 rows of shadow."""
    image = np.full((60, 100), 128, np.uint8)
    image[25:35, 30:70], image[35:50, 30:70] = 255, 0
    return image


def geotiff(folder, **place):
    with rasterio.open(folder / "a.tif", "w", "GTiff", 100, 60, 1, dtype="uint8", **place) as file:
        file.write(scene(), 1)
    return folder / "a.tif"


def numbers(row, *names):
    return [float(row[name]) for name in names]


def endings(folder):
    return {path.name[2:] for path in folder.glob("out/*")} - {"mask.png", "overlay.png", "contacts.csv"}


def test_a_picture_gives_one_contact_in_pixels_across_the_seam(tmp_path):
    Image.fromarray(scene()).save(tmp_path / "a.png")
    header = "contact,class,confidence,column,row,length_px,width_px,shadow_length_px"
    want = zip(
        header.split(","), ["1", "'@wreck", "0.8", "49.5", "29.5", "40.0", "10.0", "15.0"], strict=True
    )
    assert segment(tmp_path / "a.png") == [dict(want)]
    assert not endings(tmp_path)


GRIDS = {  # crs, transform, longitude and latitude, metres in a column and in a row
    "UTM": ("EPSG:32633", UTM, (15, 0), (0.1 / 0.9996,) * 2),
    "turned, oblong pixels": (
        "EPSG:32633",
        Affine.translation(500_000, 0) @ Affine.rotation(35) @ Affine.scale(0.5, -0.1) @ CENTRED,
        (15, 0),
        (0.5 / 0.9996, 0.1 / 0.9996),
    ),
    "degrees": (
        "EPSG:4326",
        Affine(1e-5, 0, -5, 0, -1e-5, 60) @ CENTRED,
        (-5, 60),
        (EAST / 1e5, NORTH / 1e5),
    ),
    "past 180°": ("EPSG:4326", Affine(1e-5, 0, 190, 0, 1e-5, 60) @ CENTRED, (-170, 60), (0.558, 1.114)),
    "feet": ("EPSG:2263", Affine(1, 0, 984_250, 0, -1, 0) @ CENTRED, (-74, 40 + 1 / 6), (FOOT, FOOT)),
    "Mercator": ("EPSG:3857", Affine(1, 0, 0, 0, -1, 8_399_737.89) @ CENTRED, (0, 60), (0.5013, 0.5004)),
}


@pytest.mark.parametrize("grid", GRIDS)
def test_a_mosaic_gives_metres_on_the_ground_and_its_place_in_wgs_84(tmp_path, grid):
    crs, transform, degrees, (column, row) = GRIDS[grid]
    (contact,) = segment(geotiff(tmp_path, crs=crs, transform=transform))
    sizes = numbers(contact, "length_m", "width_m", "shadow_length_m")
    assert sizes == pytest.approx([40 * column, 10 * row, 15 * row], rel=1e-3)
    assert numbers(contact, "x", "y") == pytest.approx([*(transform @ (50, 30))], abs=1e-7)
    (feature,) = json.loads((tmp_path / "out/a.contacts.geojson").read_text())["features"]
    assert feature["geometry"]["coordinates"] == pytest.approx(degrees, abs=2e-5 if grid == "feet" else 1e-7)
    assert feature["properties"]["class"] == "@wreck" and feature["properties"]["length_m"] == sizes[0]
    with rasterio.open(tmp_path / "out/a.mask.tif") as mask:
        assert mask.crs == crs and mask.transform.almost_equals(transform, 1e-9)
        np.testing.assert_array_equal(mask.read(1), Image.open(tmp_path / "out/a.mask.png"))


def test_control_points_place_an_image_and_a_mask_keeps_its_colours(tmp_path):
    points = [GroundControlPoint(r, c, *UTM @ (c, r)) for r, c in [(0, 0), (0, 100), (60, 0), (60, 100)]]
    (contact,) = segment(geotiff(tmp_path, crs="EPSG:32633", gcps=points), "a=0 b=red shadow=blue")
    assert numbers(contact, "longitude", "latitude", "width_m") == pytest.approx([15, 0, 1], abs=1e-7)
    with rasterio.open(tmp_path / "out/a.mask.tif") as mask:
        assert len(mask.gcps[0]) == 4 and mask.colormap(1)[mask.read(1)[30, 50]] == (255, 0, 0, 255)


def test_a_world_file_gives_metres_only_once_its_system_is_named(tmp_path, capsys):
    Image.fromarray(scene()).save(path := tmp_path / "a.png")
    (tmp_path / "a.pgw").write_text("0.1\n0\n0\n-0.1\n499995.05\n2.95\n")
    (contact,) = segment(path)
    assert "--crs" in capsys.readouterr().err and "length_m" not in contact
    assert endings(tmp_path) == {"mask.tif"}
    (contact,) = segment(path, crs=parse_crs("epsg:32633"), overwrite=True)
    assert numbers(contact, "longitude", "latitude", "width_m") == pytest.approx([15, 0, 1], abs=1e-7)
    with pytest.raises(ValueError, match="--crs takes"):
        parse_crs("utm")


def test_a_local_grid_has_metres_but_no_latitude(tmp_path):
    (contact,) = segment(geotiff(tmp_path, crs=HARBOUR, transform=Affine.scale(1, -1) @ CENTRED))
    assert float(contact["length_m"]) == 12.192 and "latitude" not in contact
    assert endings(tmp_path) == {"mask.tif"}


def test_coordinates_that_do_not_fit_their_system_are_not_used(tmp_path, capsys):
    (contact,) = segment(geotiff(tmp_path, crs="EPSG:4326", transform=Affine(1, 0, 5e5, 0, -1, 6e6)))
    assert "in pixels only" in capsys.readouterr().err and "x" not in contact
    assert not endings(tmp_path)


def test_a_world_file_beside_a_turned_picture_is_not_used(tmp_path, capsys):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    Image.fromarray(scene()).save(tmp_path / "a.png", exif=exif)
    (tmp_path / "a.wld").write_text("0.1\n0\n0\n-0.1\n5\n3\n")
    (contact,) = segment(tmp_path / "a.png")
    assert "a tag that turns it" in capsys.readouterr().err and "x" not in contact


def test_nothing_above_the_floor_gives_empty_lists_and_says_so(tmp_path, capsys):
    assert segment(geotiff(tmp_path, crs="EPSG:32633", transform=UTM), floor=0.9) == []
    assert "0 contact(s), and 1 below a confidence of 0.9" in capsys.readouterr().out
    assert "shadow_length_m" in (tmp_path / "out/a.contacts.csv").read_text()
    assert json.loads((tmp_path / "out/a.contacts.geojson").read_text())["features"] == []


@pytest.mark.parametrize("ending", ["contacts.csv", "contacts.geojson", "mask.tif"])
def test_no_list_or_mask_is_replaced_unasked(tmp_path, ending):
    (tmp_path / "out").mkdir()
    (mine := tmp_path / f"out/a.{ending}").write_text("mine")
    with pytest.raises(FileExistsError, match="--overwrite"):
        segment(geotiff(tmp_path, crs="EPSG:32633", transform=UTM))
    assert [*mine.parent.iterdir()] == [mine] and mine.read_text() == "mine"
