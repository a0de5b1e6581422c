import numpy as np
import rasterio


def write_tiff(path, pixels, **options):
    """A GeoTIFF of (H, W) or (bands, H, W) pixels."""
    bands = pixels if pixels.ndim == 3 else pixels[np.newaxis]
    count, height, width = bands.shape
    place = {"crs": "EPSG:32652", "transform": rasterio.Affine(0.1, 0, 500_000, 0, -0.1, 4e6)}
    with rasterio.open(
        path, "w", "GTiff", width, height, count, dtype=bands.dtype, **place, **options
    ) as file:
        file.write(bands)
    return path
