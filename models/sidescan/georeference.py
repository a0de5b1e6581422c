"""Where an image lies on Earth, as GDAL reads it from the file or from a world file beside it."""

import contextlib
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import rasterio
import rasterio.shutil
from PIL import ExifTags, Image
from rasterio import warp
from rasterio.crs import CRS
from rasterio.errors import CRSError, NotGeoreferencedWarning, RasterioIOError

from ..io.errors import decoding

_DRIVERS = ["GTiff", "PNG", "JPEG", "BMP", "GIF"]  # no format that can refer to other files
_WGS_84, _EARTH_CENTRED = "EPSG:4326", "EPSG:4978"
# GDAL looks for a world file by name, without listing a folder of thousands for each image in it.
_GDAL_OPTIONS = {"GDAL_CACHEMAX": 32 << 20, "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE"}


def parse_crs(text: str) -> CRS:
    try:
        with rasterio.Env():
            return CRS.from_wkt(text) if "[" in text else CRS.from_authority(*text.upper().split(":", 1))
    except (CRSError, TypeError, ValueError):
        raise ValueError(f"--crs takes a code such as EPSG:32633, or WKT, not {text!r}") from None


@dataclass(frozen=True)
class Georeference:
    """
    Attributes:
        grid: from a pixel's corner to the map: an affine transform, or a list of ground control points.
        crs: the map's coordinate system, which a world file does not state.
    """

    grid: Any
    crs: CRS | None

    @classmethod
    def of(cls, path: Path, crs: CRS | None = None) -> "Georeference | None":
        """None for an image without one. `crs` serves where the file names none. A faulty one is an error."""
        try:
            with warnings.catch_warnings(), rasterio.Env(**_GDAL_OPTIONS), _opened(path) as file:
                points, their_crs = file.gcps
                grid, own = (points, their_crs) if file.transform.is_identity else (file.transform, file.crs)
                centre = np.array([[file.width, file.height]]) / 2
        except RasterioIOError:  # another format, or a fault that reading its pixels will report
            return None
        if grid == []:
            return None
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow's, of a large picture
            if _is_turned(path):
                raise ValueError("it has both a georeference and a tag that turns it")
        place = cls(grid, own or crs)
        (place.on_map if place.crs is None else place.to_metres)(centre)  # raises, if it is faulty
        return place

    @property
    def on_earth(self) -> bool:
        """A local grid, such as a harbour's, has a unit but no latitude."""
        return self.crs is not None and (self.crs.is_geographic or self.crs.is_projected)

    def on_map(self, pixels: np.ndarray) -> np.ndarray:
        """(N, 2) x and y, of (N, 2) columns and rows that are whole at a pixel's centre."""
        with decoding("georeference"), rasterio.Env():
            x, y = rasterio.transform.xy(self.grid, pixels[:, 1], pixels[:, 0], offset="center")
        return np.stack([x, y], axis=1)

    def in_degrees(self, pixels: np.ndarray) -> np.ndarray:
        """(N, 2) longitudes from −180 to 180, and latitudes, in WGS 84."""
        longitude, latitude = self._transformed(pixels, _WGS_84)[:, :2].T
        return np.stack([(longitude + 180) % 360 - 180, latitude], axis=1)

    def to_metres(self, pixels: np.ndarray) -> np.ndarray:
        """(N, 2, 2): at each pixel, a matrix that gives a (column, row) step its length on the ground.

        Lengths are taken on the ellipsoid, since a map's own metres can be far off: by 2 in Mercator at 60°.
        """
        assert self.crs is not None
        around = (pixels[:, None] + [[0.5, 0], [0, 0.5], [-0.5, 0], [0, -0.5]]).reshape(-1, 2)
        if self.on_earth:
            points = self._transformed(around, _EARTH_CENTRED)
        else:
            points = self.on_map(around) * self.crs.units_factor[1]
        ahead, behind = np.split(points.reshape(-1, 4, points.shape[1]), 2, axis=1)
        matrices = np.linalg.qr((ahead - behind).swapaxes(1, 2))[1]  # ‖QRv‖ = ‖Rv‖
        if not (np.abs(np.linalg.det(matrices)) > 0).all():
            raise ValueError("its georeference gives a pixel no area")
        return matrices

    def write_geotiff(self, png: bytes, file: BinaryIO) -> None:
        """This PNG, with its values and palette, as a GeoTIFF in the image's place."""
        with (
            warnings.catch_warnings(),
            rasterio.Env(**_GDAL_OPTIONS),
            rasterio.MemoryFile(png, ext="png") as source,
            rasterio.MemoryFile(ext="tif") as copy,
        ):
            warnings.simplefilter("ignore", NotGeoreferencedWarning)
            rasterio.shutil.copy(source.name, copy.name, driver="GTiff", compress="deflate")
            with rasterio.open(copy.name, "r+") as tiff:
                if isinstance(self.grid, list):
                    tiff.gcps = self.grid, self.crs or CRS()
                else:
                    tiff.transform, tiff.crs = self.grid, self.crs or CRS()
            file.write(copy.read())

    def _transformed(self, pixels: np.ndarray, crs: str) -> np.ndarray:
        x, y = self.on_map(pixels).T
        try:
            points = np.transpose(warp.transform(self.crs, crs, x, y, np.zeros_like(x)))
        except Exception as error:  # rasterio's classes for GDAL's errors are private
            raise ValueError(f"its coordinates do not fit its coordinate system ({error})") from error
        if not np.isfinite(points).all():
            raise ValueError("its coordinates do not fit its coordinate system")
        return points


def _is_turned(path: Path) -> bool:
    """Such an image is read upright, while its georeference may be of the pixels as they are stored."""
    with contextlib.suppress(ValueError), decoding("picture"), Image.open(path) as picture:
        return picture.getexif().get(ExifTags.Base.Orientation, 1) != 1
    return False


def _opened(path: Path) -> Any:
    warnings.simplefilter("ignore", NotGeoreferencedWarning)
    if str(path.absolute()).isprintable():
        return rasterio.DatasetReader(path.absolute(), driver=_DRIVERS)
    # GDAL takes only names in UTF-8.
    return rasterio.open("image", driver="GTiff", opener=lambda name, mode="rb": path.open("rb"))
