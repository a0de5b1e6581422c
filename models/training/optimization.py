"""The optimizer and schedule that a recipe's `[optimizer]` table describes."""

import math

import torch
from torch import Tensor, nn

from .recipe import Optimizer

POLY_POWER = 0.9


def build_optimizer(network: nn.Module, recipe: Optimizer) -> torch.optim.Optimizer:
    parameters, rate, decay = network.parameters(), recipe.learning_rate, recipe.weight_decay
    if recipe.name == "sgd":
        sgd = torch.optim.SGD(parameters, rate, recipe.momentum, weight_decay=decay, fused=True)
        # Fused SGD leaves its momentum uninitialised if GradScaler skips the first step.
        for weight in network.parameters() if recipe.momentum else ():
            sgd.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
        return sgd
    adam = torch.optim.AdamW if recipe.name == "adamw" else torch.optim.Adam
    return adam(parameters, rate, (recipe.momentum, 0.999), weight_decay=decay, fused=True)


def learning_rate(recipe: Optimizer, step: int, steps: int) -> float:
    """The rate for `step`, counted from 0: a linear warm-up, then the schedule."""
    warmup = round((recipe.warmup or 0) * steps)
    if step < warmup:
        return recipe.learning_rate * (step + 1) / warmup
    progress = (step - warmup) / (steps - warmup)
    decay = {
        "constant": 1.0,
        "poly": (1 - progress) ** POLY_POWER,
        "cosine": (1 + math.cos(math.pi * progress)) / 2,
    }
    return recipe.learning_rate * decay[recipe.schedule]


def optimizer_tensors(optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
    state = optimizer.state_dict()["state"]
    return {f"{index}.{name}": value for index, values in state.items() for name, value in values.items()}


def restore_optimizer(optimizer: torch.optim.Optimizer, tensors: dict[str, Tensor]) -> None:
    parameters = optimizer.param_groups[0]["params"]
    state = optimizer.state_dict()["state"]
    for key, value in tensors.items():
        index, name = key.split(".")
        # Back to the parameter's memory format, which the multi-tensor kernels rely on.
        restored = value if name == "step" else torch.empty_like(parameters[int(index)]).copy_(value)
        state.setdefault(int(index), {})[name] = restored
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
