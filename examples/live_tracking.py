"""Track a record while it is being made. Run: python examples/live_tracking.py"""

from collections.abc import Iterator

import numpy as np

from btrkernels.models import LiveTracker

BEARINGS = np.arange(181)
SECONDS_PER_ROW = 2


def beamformer() -> Iterator[np.ndarray]:
    """Stands for your sonar: blocks of 20 rows, with one ship throughout and one that appears later."""
    rng = np.random.default_rng(0)
    for rows in np.arange(240).reshape(-1, 20, 1):
        first, second = (
            np.exp(-0.5 * ((BEARINGS - at) / 1.5) ** 2) for at in (40 + 0.1 * rows, 160 - 0.2 * rows)
        )
        yield rng.rayleigh(size=first.shape) + 3 * first + 3 * second * (rows >= 100)


tracker = LiveTracker(bearings=BEARINGS, seconds_per_row=SECONDS_PER_ROW, lag=32)
for block in beamformer():
    for track in tracker.push(block):  # each track's new points
        print(
            f"{track.time_s[-1]:4.0f} s: track {track.number} at {track.bearing_deg[-1]:5.1f}°, "
            f"{track.bearing_rate_deg_s[-1]:+.2f}°/s, confidence {track.confidence[-1]:.2f}"
        )
print(f"{len(tracker.close())} tracks were open at the end.")
