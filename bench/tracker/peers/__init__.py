"""The classical trackers, with the settings that `python -m bench.tracker.peers.tuning` chose."""

import importlib.util
import json
from functools import partial
from pathlib import Path

from ..case import Tracker
from .peaks import PeakSettings, pick_peaks

SETTINGS = Path(__file__).with_name("settings.json")
PEAK_PICKING, STONE_SOUP = "peak picking", "Stone Soup"


def tuned_peers() -> dict[str, Tracker]:
    """Stone Soup's is among them where it is installed."""
    chosen = json.loads(SETTINGS.read_text())
    peers: dict[str, Tracker] = {}
    if importlib.util.find_spec("stonesoup"):
        from .kalman import KalmanSettings, kalman_tracks

        peers[STONE_SOUP] = partial(kalman_tracks, settings=KalmanSettings(**chosen[STONE_SOUP]["settings"]))
    peers[PEAK_PICKING] = partial(pick_peaks, settings=PeakSettings(**chosen[PEAK_PICKING]["settings"]))
    return peers
