"""Small data folders, with masks in the encodings that people use."""

import numpy as np
from PIL import Image

from btrkernels.models.data.folder import Location, read_folder
from btrkernels.models.io.classes import ClassMap

COLOURS = np.array([(0, 0, 0), (255, 0, 0), (0, 255, 0)], np.uint8)


def scene(seed, shape=(24, 28), classes=3):
    """A bright patch, and a dark one beside it if there are three classes."""
    rng = np.random.default_rng(seed)
    labels = np.zeros(shape, np.uint8)
    top, left = rng.integers(2, shape[0] - 10), rng.integers(2, shape[1] - 12)
    labels[top : top + 8, left : left + 4] = 1
    labels[top : top + 8, left + 4 : left + 10] = 2 if classes == 3 else 0
    return (np.array([100, 220, 20])[labels] + rng.integers(-15, 16, shape)).astype(np.uint8), labels


def palette(indices, colours):
    picture = Image.fromarray(indices)
    picture.putpalette(colours.tobytes())
    return picture


def levels(*values, dtype=np.uint8):
    return lambda labels: Image.fromarray(np.array(values, dtype)[labels])


ENCODINGS = {
    "indices": Image.fromarray,
    "grey": levels(0, 128, 255),
    "grey as RGB": lambda labels: levels(0, 128, 255)(labels).convert("RGB"),
    "16-bit": levels(0, 30000, 65535, dtype=np.uint16),
    "palette": lambda labels: palette(labels, COLOURS),
    "shuffled palette": lambda labels: palette(2 - labels, COLOURS[::-1]),
    "RGB": levels(*COLOURS),
    "RGBA": levels((9, 9, 9, 0), (255, 0, 0, 255), (0, 255, 0, 255)),
}


def write_pair(folder, name, image, mask):
    for kind, picture in (("images", image), ("masks", mask)):
        (folder / kind).mkdir(parents=True, exist_ok=True)
        (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(folder / kind / name)


def write_group(folder, count, encodings=(Image.fromarray,), name="{:02}.png", seed=0, **options):
    """Writes `count` scenes, taking the encodings in turn, and returns the scenes."""
    scenes = [scene([seed, index], **options) for index in range(count)]
    for index, (image, labels) in enumerate(scenes):
        write_pair(folder, name.format(index), image, encodings[index % len(encodings)](labels))
    return scenes


def read(folder, classes=None, **options):
    return read_folder(Location(folder), classes and ClassMap.parse(classes), **options)
