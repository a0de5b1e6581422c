"""Checkpoints: one safetensors file with the weights and a JSON config. Needs only the base install."""

import json
import os
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from ..io.output import written
from . import network_class
from .context import for_training
from .migrations import from_format_1

FORMAT = 2
BEST = "best.safetensors"
LAST = "last.safetensors"
_HEADER_KEY = "btrkernels"
_STATE_PREFIX = "optimizer:"


@dataclass(frozen=True)
class Checkpoint:
    """Weights and how they were made.

    Attributes:
        config: `network` (its name and arguments; None for a module passed from Python), `classes`
            (their names), `data` (what the data source keeps with the model), `recipe` and `step`.
        optimizer: the optimizer's tensors, in a checkpoint to resume from.
    """

    config: dict[str, Any]
    weights: dict[str, Tensor]
    optimizer: dict[str, Tensor]

    def network(self, module: nn.Module | None = None) -> nn.Module:
        """The trained network in evaluation mode: `module` with these weights, or a new one on the CPU."""
        if module is not None:
            self.load_into(module)
            return module.eval()
        if self.config["network"] is None:
            raise ValueError("this checkpoint is of a module made in Python: pass that module to `load_into`")
        arguments = dict(self.config["network"])
        arguments.pop("pretrained", None)  # nothing to download: the weights are here
        network = network_class(arguments.pop("name"))(**arguments)
        self.load_into(network)
        return network.to(memory_format=torch.channels_last).eval()  # type: ignore[call-overload]

    def load_into(self, network: nn.Module, training: bool = False) -> None:
        """For `training`, the network's sweeps may be bounded otherwise than the checkpoint's were."""
        try:
            network.load_state_dict(for_training(self.weights, network) if training else self.weights)
        except RuntimeError as error:
            problem = textwrap.shorten(str(error).partition("\n")[2], 200, placeholder=" ...")
            raise ValueError(f"the checkpoint's weights are of another network: {problem}") from error

    def save(self, path: str | Path) -> None:
        """Write atomically: after a crash, `path` holds the old checkpoint or the new one."""
        tensors = self.weights | {_STATE_PREFIX + name: value for name, value in self.optimizer.items()}
        # Copies, because safetensors refuses tied and channels-last tensors.
        packed = {
            name: value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True).contiguous()
            for name, value in tensors.items()
        }
        header = json.dumps({"format": FORMAT, **self.config})
        with written(Path(path), overwrite=True) as file:
            file.write(safetensors.torch.save(packed, {_HEADER_KEY: header}))
            file.flush()
            os.fsync(file.fileno())


def load_checkpoint(path: str | Path) -> Checkpoint:
    """Read a checkpoint file, or the best checkpoint of a run's folder. Never runs code from it."""
    path = Path(path) / BEST if Path(path).is_dir() else Path(path)
    if not path.is_file():
        unvalidated = path.name == BEST and path.with_name(LAST).is_file()
        hint = f": the run has not validated yet, so resume it or name its {LAST}" if unvalidated else ""
        raise FileNotFoundError(f"no checkpoint at {path}{hint}")
    try:
        with safetensors.safe_open(path, "pt") as file:
            config = json.loads((file.metadata() or {})[_HEADER_KEY])
            version = config.pop("format")
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, KeyError, TypeError, AttributeError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is damaged, or is not a btrkernels checkpoint") from error
    if version not in (1, FORMAT):
        raise ValueError(
            f"{path} has format {version}, and this release reads up to format {FORMAT}: upgrade"
        )
    state = [name for name in weights if name.startswith(_STATE_PREFIX)]
    optimizer = {name.removeprefix(_STATE_PREFIX): weights.pop(name) for name in state}
    if version == 1:
        from_format_1(config, weights, optimizer)
    return Checkpoint(config, weights, optimizer)
