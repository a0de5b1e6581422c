"""The training loop that every recipe shares."""

import contextlib
import inspect
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import torch
from accelerate import Accelerator, PartialState
from accelerate.utils import broadcast
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torch.utils.tensorboard import SummaryWriter

from ..networks import network_class
from ..networks.inference import native_half_type
from .checkpoint import Checkpoint, load_checkpoint
from .data import Data, TrainingBatches, load_data
from .evaluation import score
from .metrics import METRICS
from .objective import Objective
from .optimization import build_optimizer, learning_rate, optimizer_tensors, restore_optimizer
from .recipe import Recipe, Training, checked_arguments
from .run import LOCK, LOGS, Run, diverged

REPORTS = 20  # validation lines printed in a run, at most


def train(
    recipe: Recipe,
    out: str | Path,
    *,
    network: nn.Module | None = None,
    data: Data | None = None,
    quiet: bool = False,
) -> Checkpoint:
    """Train into the folder `out`, and return the checkpoint that did best in validation.

    Called again with the same recipe, it resumes an interrupted run and leaves a finished one as it is.

    Args:
        network: replaces the recipe's `[network]`. Any module that maps images to (N, K, H, W) logits.
        data: replaces the recipe's `[data]`.
        quiet: print nothing.
    """
    out = Path(out)
    stored = recipe.model_dump(mode="json")
    if data is None:
        data = load_data(recipe.data)
        if "path" in recipe.data:  # so that `evaluate` finds it from any directory
            stored["data"]["path"] = str(Path(recipe.data["path"]).resolve())
    else:
        stored["data"] = None
    arguments = None
    if network is None:
        torch.manual_seed(recipe.training.seed)
        network, arguments = build_network(recipe.network, data)
    config = {"recipe": stored, "network": arguments, "classes": data.classes, "data": dict(data.metadata)}

    trainer = Trainer(recipe, network, data)
    console = Console(
        stderr=True, quiet=quiet or not trainer.accelerator.is_main_process, markup=False, soft_wrap=True
    )
    with _exclusive(out):
        run = Run(out, config)
        console.print(f"Classes: {data.metadata.get('classes', ' '.join(data.classes))}")
        console.print(
            f"Images: {len(data.train)} training, {len(data.validation)} validation, {len(data.test)} test"
        )
        trainer.accelerator.wait_for_everyone()
        trainer.fit(run, console)
    trainer.accelerator.wait_for_everyone()
    return load_checkpoint(out)


def build_network(table: dict[str, Any], data: Data) -> tuple[nn.Module, dict[str, Any]]:
    """The network of a recipe's `[network]` table, fitted to the data, and the arguments that rebuild it."""
    options = dict(table)
    name = options.pop("name", None)
    kind = network_class(name)
    from_data = {
        "in_channels": len(data.train[0][0]),
        "classes": len(data.classes) if len(data.classes) > 2 else 1,
    }
    accepted = inspect.signature(kind).parameters
    options = {key: value for key, value in from_data.items() if key in accepted} | options
    arguments = checked_arguments(kind, options, "network")
    return kind(**arguments), {"name": name, **arguments}


class Trainer:
    """A network with its optimizer, loss and data, on this rank's device."""

    def __init__(self, recipe: Recipe, network: nn.Module, data: Data) -> None:
        self.recipe, self.data = recipe, data
        if not (len(data.train) and len(data.validation)):
            raise ValueError("training needs at least one training image and one validation image")
        settings = recipe.training
        epoch = len(data.train) / settings.batch_size
        self.steps = settings.steps or math.ceil((settings.epochs or 0) * epoch)
        self.validate_every = settings.validate_every or math.ceil(epoch)

        self.accelerator = Accelerator(mixed_precision="no")
        device, ranks = self.accelerator.device, self.accelerator.num_processes
        if settings.batch_size % ranks:
            raise ValueError(
                f"training.batch_size = {settings.batch_size} does not divide among {ranks} ranks"
            )
        self.group = torch.distributed.group.WORLD if ranks > 1 else None
        # Not accelerate's mixed precision, which is fixed once per process and rewrites the module's forward.
        dtype = _autocast_dtype(settings, device)
        self.autocast = torch.autocast(device.type, dtype, enabled=dtype is not None)
        self.scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)

        if ranks > 1 and device.type == "cuda":
            network = nn.SyncBatchNorm.convert_sync_batchnorm(network)
        self.network = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.replica = self.accelerator.prepare_model(self.network)
        self.optimizer = build_optimizer(self.network, recipe.optimizer)
        self.objective = Objective(recipe.loss, data, device)

    def fit(self, run: Run, console: Console) -> None:
        start = self._resume(run.last) if run.last else 0
        if start:
            console.print(
                f"{run.folder} is finished" if start == self.steps else f"Resuming after step {start}"
            )
        if start == self.steps:
            return
        main = self.accelerator.is_main_process
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with (
            SummaryWriter(run.folder / LOGS, purge_step=start + 1)
            if main
            else contextlib.nullcontext() as log,
            Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar,
        ):
            task = bar.add_task("", total=self.steps, completed=start)
            for step, (images, labels) in enumerate(self.batches(start), start + 1):
                loss = self.step(images, labels, step)
                bar.update(task, advance=1, description=f"loss {loss:.4f}")
                validation = (
                    self.validate(step) if step % self.validate_every == 0 or step == self.steps else {}
                )
                if log is not None:
                    log.add_scalar("train/loss", loss, step)
                    for name, value in validation.items():
                        log.add_scalar(f"validation/{name}", value, step)
                    self._save(run, step, validation)
                if validation and self._worth_printing(step):
                    console.print(
                        f"step {step}/{self.steps}: loss {loss:.4f}; validation {_summary(validation)}"
                    )
        if run.best:
            console.print(f"Kept step {run.best['step']} in {run.folder}: {_summary(run.best['validation'])}")

    def batches(self, start: int) -> DataLoader:
        settings, accelerator = self.recipe.training, self.accelerator
        on_cpu = accelerator.device.type == "cpu"
        # On the CPU the network already uses every core.
        workers = (
            (0 if on_cpu else min(4, os.cpu_count() or 1)) if settings.workers is None else settings.workers
        )
        return DataLoader(
            TrainingBatches(
                self.data,
                settings.batch_size,
                settings.seed,
                accelerator.process_index,
                accelerator.num_processes,
            ),
            batch_size=None,
            sampler=range(start, self.steps),
            num_workers=workers,
            pin_memory=accelerator.device.type == "cuda",
        )

    def step(self, images: Tensor, labels: Tensor, step: int) -> float:
        """Take optimizer step number `step`, counted from 1, and return its loss."""
        accelerator, settings = self.accelerator, self.recipe.optimizer
        # Seeding each step makes dropout repeat after a resume, with no generator state to store.
        torch.manual_seed(hash((self.recipe.training.seed, step, accelerator.process_index)))
        images, labels = (tensor.to(accelerator.device, non_blocking=True) for tensor in (images, labels))
        self.replica.train()
        with self.autocast:
            logits = self.replica(images)
        self._check_logits(logits, labels)
        loss = self.objective(logits, labels, (step - 1) / self.steps, self.group)
        self.scaler.scale(loss).backward()
        value = accelerator.reduce(loss.detach(), "sum").item() / accelerator.num_processes
        if not math.isfinite(value):
            raise diverged(f"the loss is {value}", step)
        if settings.clip_norm:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.network.parameters(), settings.clip_norm, foreach=True)
        self.optimizer.param_groups[0]["lr"] = learning_rate(settings, step - 1, self.steps)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return value

    def validate(self, step: int) -> dict[str, float]:
        broadcast(list(self.network.buffers()))  # every rank scores the batch statistics that get saved
        with self.autocast:
            scores = score(
                self.network, self.data.validation, self.data.classes, self.data.ignore_index, self.objective
            )
        if not math.isfinite(scores.loss):
            raise diverged(f"the validation loss is {scores.loss}", step)
        return {"loss": scores.loss} | {metric: scores.mean(metric) for metric in METRICS}

    def _save(self, run: Run, step: int, validation: dict[str, float]) -> None:
        def save_last() -> None:
            run.save_last(
                self.network, optimizer_tensors(self.optimizer), step, scaler=self.scaler.state_dict()
            )

        keep = self.recipe.training.keep
        sign = -1 if keep == "loss" else 1
        if validation and (
            run.best is None or sign * validation[keep] >= sign * run.best["validation"][keep]
        ):
            if run.best is None and step < self.steps:
                save_last()
            run.save_best(self.network, step, validation)
        if step == self.steps or run.save_is_due():
            save_last()

    def _resume(self, last: Checkpoint) -> int:
        self.network.load_state_dict(last.weights)
        restore_optimizer(self.optimizer, last.optimizer)
        if last.config["scaler"]:
            self.scaler.load_state_dict(last.config["scaler"])
        return last.config["step"]

    def _check_logits(self, logits: Tensor, labels: Tensor) -> None:
        classes = len(self.data.classes)
        shapes = [
            (len(labels), count, *labels.shape[1:]) for count in ((1, 2) if classes == 2 else (classes,))
        ]
        got = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        if got not in shapes:
            raise ValueError(
                f"for {classes} classes the network must return logits of shape {shapes[0]}, not {got}"
            )

    def _worth_printing(self, step: int) -> bool:
        return step * REPORTS // self.steps > (step - self.validate_every) * REPORTS // self.steps


def _autocast_dtype(settings: Training, device: torch.device) -> torch.dtype | None:
    if settings.mixed_precision != "auto":
        return {"no": None, "bf16": torch.bfloat16, "fp16": torch.float16}[settings.mixed_precision]
    return native_half_type(device)


@contextlib.contextmanager
def _exclusive(folder: Path) -> Iterator[None]:
    """Keep other jobs out of `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        if PartialState().is_main_process:
            try:
                stack.enter_context(filelock.FileLock(folder / LOCK, timeout=0))
            except filelock.Timeout:
                raise FileExistsError(f"another process is training into {folder}") from None
        yield


def _summary(validation: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.4f}" for name, value in validation.items())
