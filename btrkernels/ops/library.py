"""The `torch.ops.btrkernels` namespace."""

import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch.autograd import forward_ad

from .. import backends, checks

UNFUSED = ("reference", "onnx")
_ORDINARY = (torch.Tensor, torch.nn.Parameter)
_is_batched = torch._C._functorch.is_legacy_batchedtensor  # as under `is_grads_batched=True`

# Argument checks and stencils are constants of a TorchScript trace, which is all that it would warn of.
warnings.filterwarnings(
    "ignore", category=torch.jit.TracerWarning, module=r"btrkernels\.(checks|loss_checks|onnx_sweep)"
)

# Not `torch.library.custom_op`: its first call imports the compiler, which takes over a second.
_LIBRARY = torch.library.Library("btrkernels", "DEF")


def _no_double_backward(ctx: Any, *grads: torch.Tensor) -> NoReturn:
    raise RuntimeError(
        "btrkernels' fused kernels have no double backward; "
        "run the forward pass under btrkernels.use_backend('reference') for higher derivatives"
    )


def unobserved(*args: Any) -> bool:
    """Whether these are ordinary tensors, and no compiler, tracer or mode needs to see the call."""
    if checks.being_traced() or checks.under_transform() or torch._C._len_torch_dispatch_stack():
        return False
    tensors = [value for value in args if isinstance(value, torch.Tensor)]
    for value in tensors:
        if type(value) not in _ORDINARY or value.is_meta or value.is_neg() or _is_batched(value):
            return False
    return not torch.overrides.has_torch_function(tensors)


def define(
    name: str,
    kernel: Callable[..., Any],
    fake: Callable[..., Any],
    backward: Callable[..., Any] = _no_double_backward,
    setup_context: Callable[..., None] | None = None,
) -> Callable[..., Any]:
    """Register `kernel` for all devices, with the schema that its annotations give, and return its caller.

    Plain eager calls go around the dispatcher, whose trips through Python cost more than a small kernel.
    """
    schema = torch.library.infer_schema(kernel, mutates_args=(), op_name=name)
    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_fixed_stride_order))

    def guarded(*args: Any) -> Any:
        if forward_ad._current_level >= 0:  # only a recorded graph gets here: see `backend_name`
            raise RuntimeError(
                "btrkernels' fused kernels have no forward-mode derivative; "
                "differentiate the model itself, not its exported or traced graph"
            )
        return kernel(*args)

    _LIBRARY.impl(name, guarded, "CompositeExplicitAutograd")
    op = getattr(torch.ops.btrkernels, name).default
    torch.library.register_fake(op, fake, lib=_LIBRARY)
    torch.library.register_autograd(op, backward, setup_context=setup_context, lib=_LIBRARY)

    def forward(ctx: Any, *args: Any) -> Any:
        output = kernel(*args)
        if setup_context:
            setup_context(ctx, args, output)
        return output

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(f"btrkernels_{name}", (torch.autograd.Function,), methods)

    def call(*args: Any) -> Any:
        if not unobserved(*args):
            return op(*args)
        return function.apply(*args) if torch.is_grad_enabled() else kernel(*args)

    return call


def backend_name() -> str:
    """The back end for this call, or one of `UNFUSED` where PyTorch must see inside the operators."""
    name = backends.selected()
    if checks.under_transform():  # a registered operator would drop tangents without a word
        if name not in ("auto", "torch", "reference"):
            raise RuntimeError(
                f"the {name!r} back end cannot run under torch.func or forward-mode AD; use 'auto'"
            )
        return "reference"
    if name != "reference" and checks.being_traced() and torch.onnx.is_in_onnx_export():
        return "onnx"
    return name
