"""One optimizer step and one validation, on one rank."""

import math
import os
from collections.abc import Iterator

import torch
from accelerate import Accelerator
from accelerate.utils import broadcast
from torch import Tensor, nn
from torch.nn import functional as F

from ..data.dataset import Data
from ..inference.predictions import memory_format_of, native_half_type
from ..networks.checkpoint import Checkpoint
from ..networks.deeplab import DeepLabV3Plus
from ..networks.tracker import MOTION_MAPS, MotionTracker, Tracker
from .batches import CAN_FORK, TrainingBatches
from .metrics import METRICS
from .objective import Objective
from .optimization import build_optimizer, learning_rate, optimizer_tensors, restore_optimizer
from .ranks import this_rank
from .recipe import Recipe
from .scoring import score

GPU_WORKERS = 4
_HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


class Trainer:
    """A network with its optimizer, loss and data, on this rank's device. Steps count from 1."""

    def __init__(self, recipe: Recipe, network: nn.Module, data: Data) -> None:
        if isinstance(network, Tracker) and isinstance(network, MotionTracker) != data.motion:
            raise ValueError(
                "the motion-tracker network learns from tracks (the source records, or wide with motion), "
                "and the tracker network from masks: choose the recipe that suits the data"
            )
        self.recipe, self.data = recipe, data
        settings = recipe.training
        epoch = len(data.train) / settings.batch_size
        self.steps = settings.steps or math.ceil((settings.epochs or 0) * epoch)
        self.validate_every = settings.validate_every or math.ceil(epoch)

        device, ranks = this_rank().device, this_rank().num_processes
        if settings.batch_size % ranks:
            raise ValueError(
                f"training.batch_size = {settings.batch_size} does not divide among {ranks} ranks"
            )
        self.group = torch.distributed.group.WORLD if ranks > 1 else None
        # Not accelerate's mixed precision, which is fixed once per process and rewrites the module's forward.
        self.accelerator = Accelerator(mixed_precision="no", cpu=device.type == "cpu")
        dtype = autocast_dtype(settings.mixed_precision, device)
        self.autocast = torch.autocast(device.type, dtype, enabled=dtype is not None)
        self.scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)

        if ranks > 1 and device.type == "cuda":
            network = with_synchronized_norms(network)
        self.network = network.to(device)
        self.replica = self.accelerator.prepare_model(self.network)
        self.optimizer = build_optimizer(self.network, recipe.optimizer)
        self.objective = Objective(recipe.loss, data, device)

    def batches(self, after: int) -> Iterator[tuple[Tensor, Tensor]]:
        """This rank's batches for the steps that follow step `after`."""
        settings, rank = self.recipe.training, this_rank()
        workers = settings.workers
        if workers is None:  # on the CPU the network already uses every core
            workers = (
                0 if rank.device.type == "cpu" or not CAN_FORK else min(GPU_WORKERS, os.cpu_count() or 1)
            )
        batches = TrainingBatches(
            self.data,
            settings.batch_size,
            settings.seed,
            rank.process_index,
            rank.num_processes,
            memory_format_of(self.network),
        )
        return batches.load(range(after, self.steps), workers, pin_memory=rank.device.type == "cuda")

    def step(self, images: Tensor, labels: Tensor, step: int) -> float:
        """Take an optimizer step, and return its loss."""
        accelerator, settings = self.accelerator, self.recipe.optimizer
        # Seeding each step makes dropout repeat after a resume, with no generator state to store.
        torch.manual_seed(hash((self.recipe.training.seed, step, accelerator.process_index)))
        images, labels = (tensor.to(accelerator.device, non_blocking=True) for tensor in (images, labels))
        self.replica.train()
        logits, labels = self._forward(images, labels)
        loss = self.objective(logits, labels, (step - 1) / self.steps, self.group)
        self.optimizer.zero_grad()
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
        return value

    def _forward(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and labels that cover the same area. DeepLabv3+ leaves its upsampling to the loss."""
        with self.autocast:
            if type(self.network) is not DeepLabV3Plus:  # a subclass may have a forward of its own
                logits = self.replica(images)
                self._check_logits(logits, labels, labels.shape[-2:])
                return logits, labels
            logits = self.replica(images, upsample=False)
        self._check_logits(logits, labels, logits.shape[2:])
        if any(padding := self.network.padding(*labels.shape[1:])):
            ignored = self.objective.ignore_index
            wide = torch.promote_types(labels.dtype, torch.uint8 if 0 <= ignored <= 255 else torch.int64)
            labels = F.pad(labels.to(wide), padding, value=ignored)
        return logits, labels

    def validates_at(self, step: int) -> bool:
        return step % self.validate_every == 0 or step == self.steps

    def validate(self, step: int) -> dict[str, float]:
        broadcast(list(self.network.buffers()))  # every rank scores the batch statistics that get saved
        with self.autocast:
            scores = score(self.network, self.data.validation, self.data, self.objective)
        if not math.isfinite(scores.loss):
            raise diverged(f"the validation loss is {scores.loss}", step)
        return {"loss": scores.loss} | {metric: scores.mean(metric) for metric in METRICS}

    def snapshot(self, step: int) -> Checkpoint:
        """What `restore` needs. It shares the live tensors, so save it before the next step."""
        weights = self.network.state_dict()
        if any(weight.isnan().any() for weight in weights.values()):
            raise diverged("a weight is NaN", step)
        state = {"step": step, "scaler": self.scaler.state_dict()}
        return Checkpoint(state, weights, optimizer_tensors(self.optimizer))

    def restore(self, snapshot: Checkpoint) -> int:
        """Go back to `snapshot`, and return its step."""
        snapshot.load_into(self.network, training=True)
        restore_optimizer(self.optimizer, snapshot.optimizer)
        if snapshot.config["scaler"]:
            self.scaler.load_state_dict(snapshot.config["scaler"])
        return snapshot.config["step"]

    def _check_logits(self, logits: Tensor, labels: Tensor, size: torch.Size) -> None:
        classes = len(self.data.classes)
        counts = (MOTION_MAPS,) if self.data.motion else (1, 2) if classes == 2 else (classes,)
        shapes = [(len(labels), count, *size) for count in counts]
        got = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        if got not in shapes:
            raise ValueError(
                f"for {classes} classes the network must return logits of shape {shapes[0]}, not {got}"
            )


def with_synchronized_norms(network: nn.Module) -> nn.Module:
    """timm's conversion, since torch's drops the activations that timm keeps inside its norm layers."""
    from timm.layers import convert_sync_batchnorm

    return convert_sync_batchnorm(network)


def autocast_dtype(mixed_precision: str, device: torch.device) -> torch.dtype | None:
    """The recipe decides, then `accelerate launch --mixed_precision`, then the hardware."""
    if mixed_precision != "auto":
        return _HALF_TYPES.get(mixed_precision)
    return _HALF_TYPES.get(os.environ.get("ACCELERATE_MIXED_PRECISION", "")) or native_half_type(device)


def diverged(what: str, step: int) -> FloatingPointError:
    return FloatingPointError(
        f"training stopped: {what} at step {step}. The checkpoints written before it are intact. "
        "Look for NaN in the data, or lower optimizer.learning_rate"
    )
