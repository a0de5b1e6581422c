"""Records with their true tracks, to fine-tune the tracker on: STEM.truth.csv beside each record STEM.*."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ..inference.record_planes import record_planes
from ..inference.sampling import evenly_timed, reduced, reduced_width, row_stride
from ..io.errors import naming
from ..io.records.axes import Axes, time_downward
from ..io.records.detections import Detections
from ..io.records.reading import read_record
from ..io.tracks.points import Points, turn
from ..io.tracks.reading import read_points
from ..simulate.scenes.scene import LONGEST_PAUSE, Scene, bridged
from .dataset import Samples
from .track_maps import LONGEST_FOLLOWED_SILENCE, cropped, track_maps

TRUTH = ".truth.csv"
HELD_OUT = 0.2  # the last share of each record's rows, for validation
_OTHER_FILES = (".json", ".tracks.csv", ".mask.png", ".plot.png", TRUTH)
_LEAST_INSIDE = 0.9  # of the true points; with fewer, the axes are wrong
_WINDOW_ROWS = 1024  # that are prepared together, as the tracker does


def read_scenes(
    folder: Path, bearings: tuple[float, float] | None, seconds_per_row: float | None
) -> list[Scene]:
    """Each record of `folder` as the network reads it."""
    if not folder.is_dir() or not (truths := sorted(folder.glob(f"*{TRUTH}"))):
        raise FileNotFoundError(f"{folder} must be a folder with STEM{TRUTH} beside each record")
    records = [path for path in folder.iterdir() if path.is_file() and not path.name.endswith(_OTHER_FILES)]
    scenes = []
    for truth in truths:
        named = sorted(path.name for path in records if path.stem == truth.name.removesuffix(TRUTH))
        if len(named) != 1:
            raise ValueError(
                f"{truth} needs one record of the same stem, and has {', '.join(named) or 'none'}"
            )
        with naming(folder / named[0]):
            values, axes = _read(folder / named[0], bearings, seconds_per_row)
        points = read_points(truth, axes.start)
        with naming(truth):
            scenes.append(_scene(values, axes, points))
    return scenes


def _read(path: Path, bearings: tuple[float, float] | None, step: float | None) -> tuple[np.ndarray, Axes]:
    record = read_record(path)
    if isinstance(record, Detections):
        record, bearings, step = record.record(bearings, step), None, None
    axes = Axes.of(record, bearings, None, step)
    if axes.assumed:
        remedies = {"bearings": "--set data.bearings=[FIRST,LAST]", "times": "--set data.seconds_per_row=S"}
        wanted = " and ".join(remedies[name] for name in axes.assumed)
        raise ValueError(f"it states no {' or '.join(axes.assumed)}, which place its truth: give {wanted}")
    return time_downward(np.asarray(record), axes.time)[:, : axes.circle], axes


def _scene(values: np.ndarray, axes: Axes, points: Points) -> Scene:
    stride, wrap = row_stride(values), axes.circle is not None
    values, row_of = evenly_timed(values, axes.times, LONGEST_FOLLOWED_SILENCE * stride)
    image = values[stride // 2 :: stride]
    image = reduced(image, reduced_width(image))
    times = np.interp(np.arange(len(values)), np.flatnonzero(row_of >= 0), axes.times)[stride // 2 :: stride]
    step, middle = np.median(np.diff(times)), axes.bearings[[0, -1]].mean()
    grid = np.arange(-1, len(axes.bearings) + 1)[:: 1 if axes.bearings[1] > axes.bearings[0] else -1]
    degrees = axes.unwrapped(grid)  # rising

    def columns_at(bearings: np.ndarray) -> np.ndarray:
        found = np.interp(middle + turn(middle, bearings), degrees, grid)
        return (found + 0.5) * image.shape[1] / values.shape[1] - 0.5

    inside = (points.time_s > times[0] - step) & (points.time_s < times[-1] + step)
    inside &= np.abs(turn(middle, points.bearing_deg)) <= np.ptp(degrees) / 2
    if inside.sum() < _LEAST_INSIDE * len(points):
        raise ValueError(
            f"{(~inside).sum()} of its {len(points)} points lie outside the record, which has {axes}"
        )
    points = points[inside]
    points, longest = points[points.by_track()], max(LONGEST_PAUSE, 2 * round(points.row_seconds() / step))
    names = np.unique(points.track)
    columns, sounding = np.zeros((len(names), len(times))), np.zeros((len(names), len(times)), bool)
    for index, name in enumerate(names):
        own = points[points.track == name]
        columns[index] = columns_at(np.interp(times, own.time_s, np.unwrap(own.bearing_deg, period=360)))
        sounding[index, np.rint(np.interp(own.time_s, times, np.arange(len(times)))).astype(int)] = True
    return Scene(image, columns, bridged(sounding, longest), wrap)


class Stretch(NamedTuple):
    planes: np.ndarray
    maps: np.ndarray
    wrap: bool


def split_in_time(scenes: Sequence[Scene]) -> tuple[list[Stretch], list[Stretch]]:
    """Stretches of the records to train on, and the later ones that are held out."""
    train, validation = list[Stretch](), list[Stretch]()
    for scene in scenes:
        height = len(scene.image)
        parts = np.array_split(scene.image, -(-height // _WINDOW_ROWS))
        planes, maps = np.concatenate([record_planes(part) for part in parts], 1), track_maps(scene)
        cut = round(height * (1 - HELD_OUT))
        train.append(Stretch(planes[:, :cut], maps[:, :cut], scene.wrap))
        validation.append(Stretch(planes[:, cut:], maps[:, cut:], scene.wrap))
    return train, validation


@dataclass(frozen=True)
class MixedDataset:
    """Crops of `stretches`, in turn with items of `simulated`, which keep the network from forgetting."""

    stretches: Sequence[Stretch]
    simulated: Samples
    crop: tuple[int, int]
    seed: int = 0

    def __len__(self) -> int:
        return len(self.simulated)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        if index % 2 or index >= len(self):
            return self.simulated[index]
        rng = np.random.default_rng([self.seed, index])
        weights = np.sqrt([stretch.planes.size for stretch in self.stretches])  # short records count too
        planes, maps, wrap = self.stretches[rng.choice(len(weights), p=weights / weights.sum())]
        planes_crop, maps_crop = cropped(rng, planes, maps, self.crop, wrap)
        if rng.random() < 0.5:  # a mirror image
            planes_crop, maps_crop = planes_crop.flip(2), maps_crop.flip(2)
            maps_crop[2] *= -1
        return planes_crop, maps_crop
