"""A run's folder: its checkpoints, and the rules that keep them safe."""

import json
import time
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from .checkpoint import BEST, LAST, Checkpoint, load_checkpoint
from .recipe import flatten

LOCK = ".lock"
LOGS = "logs"
MIN_SAVE_INTERVAL = 10.0  # seconds
SAVE_TIME_SHARE = 0.02
_FREE_TO_CHANGE = {"recipe.training.workers", "recipe.data.path"}


class Run:
    """Opens `folder` for the run that `config` describes. It must be empty or hold that same run."""

    def __init__(self, folder: Path, config: dict[str, Any]) -> None:
        self.folder = folder
        self.config = json.loads(json.dumps(config))
        self.last, best = self._own(LAST), self._own(BEST)
        self.best = best.config if best else None
        leftovers = {LOCK, LOGS, f"{LAST}.partial", f"{BEST}.partial"}
        if not (self.last or best) and any(path.name not in leftovers for path in folder.iterdir()):
            raise FileExistsError(f"{folder} is not empty and holds no run: choose another folder")
        if best and not self.last:
            raise FileExistsError(
                f"{folder} holds a trained model but no {LAST} to resume: choose another folder"
            )
        self._next_save = time.monotonic() + MIN_SAVE_INTERVAL

    def save_is_due(self) -> bool:
        return time.monotonic() >= self._next_save

    def save_last(self, network: nn.Module, optimizer: dict[str, Tensor], step: int, **state: Any) -> None:
        started = time.monotonic()
        self._save(LAST, network, optimizer, step=step, **state)
        self._next_save = started + max(MIN_SAVE_INTERVAL, (time.monotonic() - started) / SAVE_TIME_SHARE)

    def save_best(self, network: nn.Module, step: int, validation: dict[str, float]) -> None:
        self.best = self._save(BEST, network, {}, step=step, validation=validation)

    def _save(
        self, name: str, network: nn.Module, optimizer: dict[str, Tensor], **state: Any
    ) -> dict[str, Any]:
        checkpoint = Checkpoint(self.config | state, network.state_dict(), optimizer)
        if any(weight.isnan().any() for weight in checkpoint.weights.values()):
            raise diverged("a weight is NaN", state["step"])
        checkpoint.save(self.folder / name)
        return checkpoint.config

    def _own(self, name: str) -> Checkpoint | None:
        if not (self.folder / name).exists():
            return None
        checkpoint = load_checkpoint(self.folder / name)
        theirs, ours = flatten(flatten(checkpoint.config)), flatten(flatten(self.config))
        described = [key for key in ours | theirs if key.partition(".")[0] in self.config]
        changed = [
            key for key in described if theirs.get(key) != ours.get(key) and key not in _FREE_TO_CHANGE
        ]
        if changed:
            names = ", ".join(dict.fromkeys(key.removeprefix("recipe.") for key in changed))
            raise FileExistsError(f"{self.folder} holds a run that differs in {names}: choose another folder")
        return checkpoint


def diverged(what: str, step: int) -> FloatingPointError:
    return FloatingPointError(
        f"training stopped: {what} at step {step}. The checkpoints written before it are intact. "
        "Look for NaN in the data, or lower optimizer.learning_rate"
    )
