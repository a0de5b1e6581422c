"""A run's folder: its checkpoints, and the rules that keep them safe."""

import contextlib
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..io.output import LOCK, check_empty, locked, visible_names
from ..networks.checkpoint import BEST, LAST, Checkpoint, load_checkpoint
from .recipe import LOCATIONS, flatten

LOGS = "logs"
MIN_SAVE_INTERVAL = 10.0  # seconds
SAVE_TIME_SHARE = 0.02
# The network's bound is compared in the recipe. A migration may have folded it into the weights.
_FREE_TO_CHANGE = {
    "recipe.training.workers",
    "network.sweep_gain",
    *(f"recipe.data.{key}" for key in LOCATIONS),
}


def former_defaults(folder: Path) -> dict[str, dict[str, Any]]:
    """By table, the defaults under which the run in `folder` began, where they have changed since."""
    return (
        load_checkpoint(folder / LAST).config.get("former_defaults", {}) if (folder / LAST).is_file() else {}
    )


class Run:
    """The run that `config` describes, in `folder`, which must be empty or hold that same run."""

    def __init__(self, folder: Path, config: dict[str, Any]) -> None:
        self.folder = folder
        self.config = json.loads(json.dumps(config))
        self.best: dict[str, Any] | None = None  # the best checkpoint's config
        self._next_save = 0.0
        self._saved_step = 0

    @contextlib.contextmanager
    def opened(self) -> Iterator[Checkpoint | None]:
        """Keep other jobs out of the folder. Gives the checkpoint to resume from, if there is one."""
        self._refuse_other_content()
        with locked(self.folder, "training into"):
            self.best = self._own(BEST).config if (self.folder / BEST).exists() else None
            self._next_save = time.monotonic() + MIN_SAVE_INTERVAL
            yield self._own(LAST) if (self.folder / LAST).exists() else None

    def save_is_due(self) -> bool:
        return time.monotonic() >= self._next_save

    def save_last(self, snapshot: Checkpoint) -> None:
        if snapshot.config["step"] == self._saved_step:
            return
        started, self._saved_step = time.monotonic(), snapshot.config["step"]
        Checkpoint(self.config | snapshot.config, snapshot.weights, snapshot.optimizer).save(
            self.folder / LAST
        )
        self._next_save = started + max(MIN_SAVE_INTERVAL, (time.monotonic() - started) / SAVE_TIME_SHARE)

    def is_best(self, validation: dict[str, float]) -> bool:
        """Ties go to the later step."""
        keep = self.config["recipe"]["training"]["keep"]
        sign = -1 if keep == "loss" else 1
        return self.best is None or sign * validation[keep] >= sign * self.best["validation"][keep]

    def save_best(self, snapshot: Checkpoint, validation: dict[str, float]) -> None:
        if not (self.folder / LAST).exists():  # a model with nothing to resume from is taken as finished work
            self.save_last(snapshot)
        self.best = self.config | {"step": snapshot.config["step"], "validation": validation}
        Checkpoint(self.best, snapshot.weights, {}).save(self.folder / BEST)

    def _refuse_other_content(self) -> None:
        names = visible_names(self.folder)
        if LAST in names:
            return
        if BEST in names:
            raise FileExistsError(
                f"{self.folder} holds a trained model but no {LAST} to resume: choose another folder"
            )
        check_empty(self.folder, "run", [LOGS] if (self.folder / LOCK).exists() else [])

    def _own(self, name: str) -> Checkpoint:
        checkpoint = load_checkpoint(self.folder / name)
        theirs, ours = flatten(flatten(checkpoint.config)), flatten(flatten(self.config))
        if "network.name" in theirs:  # an argument that the network has gained since is at its default
            theirs = {key: value for key, value in ours.items() if key.startswith("network.")} | theirs
        changed = [
            key.removeprefix("recipe.")
            for key in ours | theirs
            if key.partition(".")[0] in self.config
            and key not in _FREE_TO_CHANGE
            and theirs.get(key) != ours.get(key)
        ]
        if changed:
            names = ", ".join(dict.fromkeys(changed))
            raise FileExistsError(f"{self.folder} holds a run that differs in {names}: choose another folder")
        return checkpoint
