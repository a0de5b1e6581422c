"""The `torch.ops.btrkernels` namespace, and when a call must go through it.

Compilers, tracers, modes and tensor subclasses need an operator. A plain eager call does not, and going
through the dispatcher would double a layer's time on the host.
"""

import sys
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor, fx
from torch.overrides import has_torch_function

from .. import backends, torch_internals
from ..checks import being_traced
from ..torch_internals import is_batched_gradient, operators_are_watched, under_transform

UNFUSED = ("reference", "onnx")
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)

# Not `torch.library.custom_op`: its first call imports the compiler, which takes over a second.
_LIBRARY = torch.library.Library("btrkernels", "DEF")
_flop_formulas: dict[Any, Callable[..., int]] = {}


def ignore_tracer_warnings_about_constants() -> None:
    """These modules read only what is rightly a constant of a TorchScript trace: argument checks, stencils,
    the number of classes and the labels' form."""
    modules = r"btrkernels\.(checks|loss_checks|loss_options|onnx_sweep|ops\.resa|reference\.losses)"
    warnings.filterwarnings("ignore", category=torch.jit.TracerWarning, module=modules)


ignore_tracer_warnings_about_constants()


def is_plain_eager(*tensors: Tensor | None) -> bool:
    """Whether kernels may read these tensors' memory now, with nothing waiting to see an operator."""
    if being_traced() or under_transform() or operators_are_watched():
        return False
    for tensor in tensors:
        if tensor is not None and (
            type(tensor) not in _PLAIN_TYPES
            or tensor.is_meta
            or tensor.is_neg()
            or is_batched_gradient(tensor)
        ):
            return False
    return not has_torch_function(tensors)


def _no_double_backward(ctx: Any, *grads: Tensor) -> NoReturn:
    raise RuntimeError(
        "btrkernels' fused kernels have no double backward; "
        "run the forward pass under btrkernels.use_backend('reference') for higher derivatives"
    )


def _share_flop_formulas() -> None:
    """Not done at import, because importing torch's FLOP counter imports Triton."""
    if counter := sys.modules.get("torch.utils.flop_counter"):
        for operator, formula in _flop_formulas.items():
            if operator not in counter.flop_registry:
                counter.register_flop_formula(operator)(formula)
            for registry in torch_internals.active_flop_registries():
                registry.setdefault(operator, counter.flop_registry[operator])


def register(
    name: str,
    kernel: Callable[..., Any],
    fake: Callable[..., Any],
    backward: Callable[..., Any] | None = None,
    setup_context: Callable[..., None] | None = None,
    flops: Callable[..., int] | None = None,
) -> Callable[..., Any]:
    """Make `kernel` an operator for all devices, with the schema that its annotations give.

    `flops` takes the operator's arguments, with each tensor as its shape.
    """
    schema = torch.library.infer_schema(kernel, mutates_args=(), op_name=name)
    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_fixed_stride_order))

    def real(*args: Any) -> Any:
        if backward and torch_internals.under_forward_ad():  # only a recorded graph gets here
            raise RuntimeError(
                "btrkernels' fused kernels have no forward-mode derivative; "
                "differentiate the model itself, not its exported or traced graph"
            )
        return kernel(*args)

    def traced(*args: Any) -> Any:
        _share_flop_formulas()  # for when the recorded graph runs
        return fake(*args)

    _LIBRARY.impl(name, real, "CompositeExplicitAutograd")
    packet = getattr(torch.ops.btrkernels, name)
    operator = packet.default
    torch.library.register_fake(operator, traced, lib=_LIBRARY)
    torch.library.register_autograd(
        operator, backward or _no_double_backward, setup_context=setup_context, lib=_LIBRARY
    )
    if flops:
        _flop_formulas[packet] = lambda *args, **_: flops(*args)

    def call(*args: Any) -> Any:
        if flops and not torch.compiler.is_compiling():
            _share_flop_formulas()
        return operator(*args)

    return call


def define(
    name: str,
    kernel: Callable[..., Any],
    fake: Callable[..., Any],
    backward: Callable[..., Any] | None = None,
    setup_context: Callable[..., None] | None = None,
    flops: Callable[..., int] | None = None,
) -> Callable[..., Any]:
    """`register`, but the returned function runs `kernel` itself on a plain eager call."""
    operator = register(name, kernel, fake, backward, setup_context, flops)

    def forward(ctx: Any, *args: Any) -> Any:
        output = kernel(*args)
        if setup_context:
            setup_context(ctx, args, output)
        return output

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward or _no_double_backward)}
    function: Any = type(f"btrkernels_{name}", (torch.autograd.Function,), methods)

    def call(*args: Any) -> Any:
        if not is_plain_eager(*[value for value in args if isinstance(value, Tensor)]):
            return operator(*args)
        return function.apply(*args) if torch.is_grad_enabled() else kernel(*args)

    return call


def record_fx_call(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Under `torch.fx.symbolic_trace`, one node that calls `function`. Otherwise None."""
    for value in (*args, *kwargs.values()):
        if isinstance(value, fx.Proxy):
            return value.tracer.create_proxy("call_function", function, args, kwargs)
    return None


def backend_name() -> str:
    """The back end for this call, or one of `UNFUSED` where PyTorch must see inside the operators."""
    name = backends.selected()
    if under_transform():  # a registered operator would drop tangents without a word
        if name not in ("auto", "torch", "reference"):
            raise RuntimeError(
                f"the {name!r} back end cannot run under torch.func or forward-mode AD; use 'auto'"
            )
        return "reference"
    if name != "reference" and being_traced() and torch.onnx.is_in_onnx_export():
        return "onnx"
    return name
