"""The processes that share a job under `accelerate launch`. Without it there is one."""

import atexit
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list, parse_flag_from_env

Result = TypeVar("Result")


def this_rank() -> PartialState:
    joined = torch.distributed.is_initialized()
    # accelerate joins CPU ranks only when told to use the CPU. Otherwise each would train alone.
    rank = PartialState(cpu=parse_flag_from_env("ACCELERATE_USE_CPU") or not torch.accelerator.is_available())
    if rank.num_processes > 1 and not joined:
        atexit.register(rank.destroy_process_group)
    return rank


def from_main(function: Callable[[], Result]) -> Result:
    """Call `function` on the main rank, and give every rank its result or its error.

    Only the main rank touches a run's folder, so machines need no shared disk.
    """
    outcome: list[Any] = [None, None]
    if this_rank().is_main_process:
        try:
            outcome[0] = function()
        except (ValueError, OSError) as error:
            outcome[1] = error
    result, failure = broadcast_object_list(outcome)
    if failure is not None:
        raise failure
    return result
