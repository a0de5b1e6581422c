"""Every private name of torch that btrkernels uses, for want of a public one.

None is read at import. tests/integration/test_torch_internals.py checks what each one means.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

NOT_IN_BACKWARD = -1


def under_forward_ad() -> bool:
    return forward_ad._current_level >= 0


def under_transform() -> bool:
    """Whether a `torch.func` transform or forward-mode AD is active."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def operators_are_watched() -> bool:
    """Whether a dispatch mode or the profiler expects to see each operator."""
    return torch._C._len_torch_dispatch_stack() > 0 or torch._C._autograd._profiler_enabled()


def is_batched_gradient(tensor: Tensor) -> bool:
    """Whether this is one of the tensors that `is_grads_batched=True` sends backward."""
    return torch._C._functorch.is_legacy_batchedtensor(tensor)


def active_flop_registries() -> list[dict[Any, Any]]:
    """The formulas of each `FlopCounterMode` now open, which it copied when it was made."""
    modes = [torch._C._get_dispatch_stack_at(depth) for depth in range(torch._C._len_torch_dispatch_stack())]
    counters: list[Any] = [getattr(mode, "counter", None) for mode in modes]
    return [counter.flop_registry for counter in counters if hasattr(counter, "flop_registry")]


def backward_pass() -> int:
    """A number for the backward pass that this thread is running, or `NOT_IN_BACKWARD`."""
    return torch._C._current_graph_task_id()


def next_node_number() -> int:
    """The number that autograd will give the next node that this thread makes."""
    return torch.autograd._get_sequence_nr()


def running_node_number() -> int | None:
    """The number of the node that is being differentiated, if any."""
    node = torch._C._current_autograd_node()
    return None if node is None else node._sequence_nr()


def version(tensor: Tensor) -> int | None:
    """How often `tensor` was written in place, other than through `.data`. Inference tensors do not count."""
    return None if tensor.is_inference() else tensor._version


def scan(
    step: Callable[..., Any], carry: list[Tensor], inputs: list[Tensor], fixed: tuple[Tensor, ...]
) -> Any:
    """The loop that exports as ONNX's `Scan`: the last carry, then the stacked outputs of `step`."""
    from torch._higher_order_ops.scan import scan_op  # `scan` itself would start the compiler

    return scan_op(step, carry, inputs, fixed)


def process_group_named(name: str) -> Any:
    """The group of a `group_name`, which is how an operator's schema carries one."""
    return torch.distributed.distributed_c10d._resolve_process_group(name)  # type: ignore[arg-type]


def raw_cuda_stream(index: int) -> int:
    """The current stream's handle, without making a `torch.cuda.Stream` for every launch."""
    return torch._C._cuda_getCurrentRawStream(index)


def has_hooks(module: torch.nn.Module) -> bool:
    """Whether a call of `module` would run a forward or backward hook, its own or a global one."""
    everywhere = torch.nn.modules.module
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or everywhere._global_forward_hooks
        or everywhere._global_forward_pre_hooks
        or everywhere._global_backward_hooks
        or everywhere._global_backward_pre_hooks
    )
