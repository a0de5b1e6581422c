"""The `torch.ops.btrkernels` namespace."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch

from .. import backends

# Not `torch.library.custom_op`: its first call imports the compiler, which takes over a second.
_LIBRARY = torch.library.Library("btrkernels", "DEF")


def _no_double_backward(ctx: Any, *grads: torch.Tensor) -> NoReturn:
    raise RuntimeError(
        "btrkernels' fused kernels have no double backward; "
        "run the forward pass under btrkernels.use_backend('reference') for higher derivatives"
    )


def define(
    name: str,
    kernel: Callable[..., Any],
    fake: Callable[..., Any],
    backward: Callable[..., Any] = _no_double_backward,
    setup_context: Callable[..., None] | None = None,
) -> Callable[..., Any]:
    """Register `kernel` for all devices, with the schema that its annotations give."""
    schema = torch.library.infer_schema(kernel, mutates_args=(), op_name=name)
    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_fixed_stride_order))
    _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
    op = getattr(torch.ops.btrkernels, name).default
    torch.library.register_fake(op, fake, lib=_LIBRARY)
    torch.library.register_autograd(op, backward, setup_context=setup_context, lib=_LIBRARY)
    return op


def backend_name() -> str:
    """The back end for this call."""
    return backends.selected()
