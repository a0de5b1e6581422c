"""`python -m bench.tracker.peers.tuning`: choose the peers' settings on simulated scenes, and save them."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cache
from typing import Annotated, Any, TypeVar

import typer

from btrkernels.models.tracking.scoring import Points, Score

from ..case import Case
from ..scenes import as_case, scenes
from . import PEAK_PICKING, SETTINGS, STONE_SOUP
from .peaks import PeakSettings, pick_peaks

Settings = TypeVar("Settings", bound=PeakSettings)
Grid = Mapping[str, Sequence[float]]

SEED, SHAPE = 101, (128, 180)  # not the seed of the scenes that the bench scores
PEAK_GRID: Grid = {
    "noise": (0, 1, 2, 2.5, 3, 3.5, 4, 5, 6, 8),
    "spread": (0, 0.5, 1, 1.5, 2, 2.5, 3),
    "floor": (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6),
    "rows": (0, 0.5, 0.75, 1, 1.5, 2, 3, 4, 6),
    "columns": (0, 0.5, 0.75, 1, 1.5, 2, 3),
    "window": (11, 21, 41, 81, 0),
    "separation": (1, 2, 3, 4, 6, 9),
    "margin": (0, 1, 2),
    "local": (0, 0.5, 1),
    "floor_rows": (0, 2, 8, 32, 128),
}
KALMAN_GRID: Grid = {
    "fewest_peaks": (3, 5, 7, 10, 14, 20, 28, 40),
    "longest_gap": (0, 2, 4, 7, 10, 15, 25),
    **{name: PEAK_GRID[name] for name in ("noise", "rows", "spread", "floor", "columns")},
    "error": (0.35, 0.5, 0.7, 1, 1.4, 2),
    "acceleration": (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1),
    "coast": (3, 6, 10, 16, 25),
}


def climb(start: Settings, grid: Grid, merit: Callable[[Settings], float]) -> Settings:
    """Moves one setting at a time along its values while `merit` rises, until no such step helps."""
    best, before = start, None
    while best != before:
        before = best
        for name, values in grid.items():
            for step in (-1, 1):
                place = values.index(getattr(best, name)) + step
                while 0 <= place < len(values):
                    change: dict[str, Any] = {name: values[place]}
                    if merit(trial := replace(best, **change)) <= merit(best):
                        break
                    best, place = trial, place + step
    return best


def _tuned(
    tracker: Callable[[Case, Settings], Points], start: Settings, grid: Grid, count: int
) -> dict[str, Any]:
    cases = list(map(as_case, scenes(count, SEED, SHAPE)))

    @cache
    def f1(settings: Settings) -> float:
        pooled = sum((case.score(tracker(case, settings)) for case in cases), Score()).f1
        print(f"F1 {pooled:.4f}: {settings}", flush=True)
        return pooled

    best = climb(start, grid, f1)
    return {"scenes": count, "f1": round(f1(best), 4), "settings": asdict(best)}


def _save(chosen: Mapping[str, Any]) -> None:
    SETTINGS.write_text(json.dumps(chosen, indent=2) + "\n")


def main(
    peak_scenes: Annotated[int, typer.Option(min=0, help="For peak picking. 0 keeps its settings.")] = 100,
    kalman_scenes: Annotated[
        int, typer.Option(min=0, help="For Stone Soup, which is slow. 0 keeps its settings.")
    ] = 20,
) -> None:
    chosen = json.loads(SETTINGS.read_text()) if SETTINGS.exists() else {}
    if peak_scenes:
        chosen[PEAK_PICKING] = _tuned(pick_peaks, PeakSettings(), PEAK_GRID, peak_scenes)
        _save(chosen)
    if kalman_scenes:
        from .kalman import KalmanSettings, kalman_tracks

        start = KalmanSettings(**chosen[PEAK_PICKING]["settings"])
        chosen[STONE_SOUP] = _tuned(kalman_tracks, start, KALMAN_GRID, kalman_scenes)
        _save(chosen)


if __name__ == "__main__":
    typer.run(main)
