"""Learning what a layer computes: read steps off its convolutions' inputs, then check them against it."""

import inspect
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby, product
from typing import Any

import torch
from torch import Tensor, nn

from ..backends import use_backend
from ..stencil import DIRECTIONS
from .plan import Part, Plan, ShiftStep, SweepStep
from .stand_in import Call, StandIn, settings

Size = tuple[int, int]

# Odd sides tell a shift of half the map from its opposite, and these give each divisor its own shift.
_LEARNING_SIZE, _DIVISORS = (131, 133), [2**power for power in range(1, 8)]
# (size, training, the input's scale). Large values expose a clamp, and small ones a threshold.
_CHECKS = [((36, 50), True, 1.0), ((36, 50), False, 1e-4), ((7, 4), True, 1e12), ((2, 3), False, 1.0)]
_TOLERANCE = 1e-9  # in float64


class Mismatch(Exception):
    """Why a module cannot be converted."""

    in_a_loop = False  # whether it was seen to call one convolution many times


def _close(got: Tensor, want: Tensor) -> bool:
    return got.shape == want.shape and bool((got - want).norm() <= _TOLERANCE * want.norm())


def _axis(conv: Any) -> int:
    """The axis along which its messages travel."""
    return 2 if conv.kernel_size[0] == 1 else 3


def _read_sweeps(stand_in: StandIn, x: Tensor) -> Iterator[SweepStep]:
    """A sweep starts on the first or last slice, and calls its convolution once for each that it updates."""
    for path, group in groupby(stand_in.calls, lambda call: call.conv):
        calls, conv = list(group), stand_in.layer.get_submodule(path)
        axis = _axis(conv)
        ends = {
            name: x.narrow(axis, 0 if sign > 0 else -1, 1)
            for name, (a, sign) in DIRECTIONS.items()
            if a == axis
        }
        direction = next((name for name, end in ends.items() if _close(calls[0].input, end)), None)
        left_out = x.shape[axis] - 1 - len(calls)
        if direction is None or left_out not in (0, 1):
            raise Mismatch(f"{path} does not sweep the map that SCNN's steps before it would give")
        step = SweepStep(path, direction, skip_last=left_out == 1)
        x = Plan("", (step,), False).run(stand_in.layer, x)
        yield step


def _read_shifts(calls: list[Call], layer: nn.Module, x: Tensor, y: Tensor) -> Iterator[ShiftStep]:
    # A shift keeps a map's sum, so the growth of the sum from one call to the next gives alpha.
    for call, after in zip(calls, [*(call.input for call in calls[1:]), y], strict=True):
        axis = _axis(layer.get_submodule(call.conv))
        rolled = (
            ((sign, divisor), x.roll(-sign * (x.shape[axis] // divisor), axis))
            for divisor, sign in product(_DIVISORS, (1, -1))
        )
        shift = next((shift for shift, map_ in rolled if _close(call.input, map_)), None)
        message = call.output.relu()
        alpha = float(f"{(after.sum() - x.sum()) / message.sum():.11g}")
        if shift is None or not 0 < alpha < torch.inf:
            raise Mismatch(
                f"{call.conv} does not read the shifted map that RESA's steps before it would give"
            )
        x = x + alpha * message
        yield ShiftStep(call.conv, axis, *shift, alpha)


def _run(stand_in: StandIn, method: str, x: Tensor) -> Tensor:
    before = stand_in.state()
    try:
        y = stand_in.run(method, x)
    except Exception as error:  # the layer's own code, which may raise anything
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise Mismatch(f"{method} needs more than a map and its line convolutions ({cause})") from error
    if not isinstance(y, Tensor) or (y.shape, y.dtype) != (x.shape, x.dtype):
        raise Mismatch(f"{method} does not return a map like its input")
    if stand_in.state() != before:
        raise Mismatch(f"{method} stores something in the layer")
    return y


@torch.no_grad()
def _read_plan(stand_in: StandIn, convs: dict[str, nn.Conv2d], method: str, size: Size | None) -> Plan:
    x = torch.randn(1, stand_in.channels, *size or _LEARNING_SIZE, dtype=torch.float64)
    given = x.clone()
    y = _run(stand_in, method, given)
    if not stand_in.calls:
        raise Mismatch(f"{method} calls none of its line convolutions")
    _check_convs(stand_in.calls, convs)
    steps: Iterator[Any] = _read_sweeps(stand_in, x)
    if all(call.input.shape == call.output.shape == x.shape for call in stand_in.calls):
        steps = _read_shifts(stand_in.calls, stand_in.layer, x, y)
    return Plan(method, tuple(steps), in_place=y is given, size=size)


def _check(stand_in: StandIn, plan: Plan, size: Size, training: bool, scale: float) -> None:
    """Compare the outputs, what is left in the input, and every gradient."""
    layer = stand_in.layer
    for module in layer.modules():  # not `train`, which a model may override
        module.training = training
    x = (scale * torch.randn(2, stand_in.channels, *plan.size or size, dtype=torch.float64)).requires_grad_()
    leaves, upstream, results = [x, *layer.parameters()], torch.randn_like(x), []
    for run in (lambda given: _run(stand_in, plan.method, given), lambda given: plan.run(layer, given)):
        y = run(given := x.clone())
        if not y.requires_grad:
            raise Mismatch("it passes no gradient")
        results.append([y, given, *torch.autograd.grad(y, leaves, upstream, materialize_grads=True)])
    agree = [_close(got.detach(), want.detach()) for want, got in zip(*results, strict=True)]
    if not all(agree):
        what = "output differs" if not all(agree[:2]) else "gradients differ"
        kind = "SCNN" if isinstance(plan.steps[0], SweepStep) else "RESA"
        where = f"on a {x.shape[2]}×{x.shape[3]} map of values near {scale:g}"
        raise Mismatch(f"in {'training' if training else 'evaluation'}, its {what} from {kind}'s {where}")


def _check_convs(calls: list[Call], convs: dict[str, nn.Conv2d]) -> None:
    """The stand-in's convolutions are plain and ungrouped, so the real ones must be."""
    for path in dict.fromkeys(call.conv for call in calls):
        conv = convs[path]
        if type(conv) is not nn.Conv2d or "forward" in vars(conv):
            raise Mismatch(f"{path} ({type(conv).__name__}) is not a plain nn.Conv2d")
        if conv.groups != 1 or conv.dilation != (1, 1) or max(conv.kernel_size) % 2 == 0:
            raise Mismatch(f"{path} needs an odd kernel, and groups and dilation of 1: {conv}")


def _methods(kind: type[nn.Module]) -> list[str]:
    """Those worth a probe: `forward` first, then such as SCNN_Pytorch's `message_passing_forward`."""

    def takes_one_argument(name: str) -> bool:
        function = inspect.getattr_static(kind, name)
        try:
            inspect.signature(function).bind("self", "x")
        except TypeError:
            return False
        return inspect.isfunction(function)

    own = [
        name for name in dir(kind) if re.search("forward|message_pass", name) and not hasattr(nn.Module, name)
    ]
    return list(filter(takes_one_argument, ["forward", *own]))


def _sizes(layer: nn.Module) -> list[Size | None]:
    """Any size, and failing that the one that the layer's tables of indices were made for."""
    held = [*vars(layer).values(), *layer.buffers(recurse=False)]
    tables = [value for value in held if isinstance(value, Tensor) and value.ndim == 1]
    lengths = sorted({len(table) for table in tables if table.dtype == torch.int64})
    return [None, *product(lengths, lengths)] if len(lengths) <= 2 else [None]


@contextmanager
def _isolated() -> Iterator[None]:
    """The same probes on every call and rank, which draw none of the caller's random numbers."""
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.device("cpu"),
        torch.random.fork_rng(devices=[]),
        use_backend("torch"),
    ):
        torch.default_generator.manual_seed(0)
        yield


def _learn_method(
    layer: nn.Module, kind: type[nn.Module], convs: dict[str, nn.Conv2d], method: str, size: Size | None
) -> Plan:
    if method in vars(layer):
        raise Mismatch(f"{method} has been replaced on this instance")
    # Two widths, so that nothing which depends on the number of channels passes for a constant.
    learner, checker = StandIn(layer, kind, convs, 2), StandIn(layer, kind, convs, 3)
    try:
        plan = _read_plan(learner, convs, method, size)
        for check in _CHECKS:
            _check(checker, plan, *check)
    except Mismatch as mismatch:
        mismatch.in_a_loop = len(learner.calls) > 2 * len(convs)
        raise
    parts = {path: layer.get_submodule(path) for path in sorted(checker.called)}
    return plan._replace(
        settings=tuple(item for item in settings(layer).items() if item[0] in checker.read),
        parts=tuple(Part(path, type(part), settings(part)) for path, part in parts.items()),
    )


def learn(layer: nn.Module, kind: type[nn.Module], convs: dict[str, nn.Conv2d]) -> Plan:
    """The plan of `layer`, whose own code is that of the class `kind`."""
    mismatches = [Mismatch("it has no forward that takes one map")]
    for method, size in product(_methods(kind), _sizes(layer)):
        try:
            with _isolated():
                return _learn_method(layer, kind, convs, method, size)
        except Mismatch as mismatch:
            mismatches.append(mismatch)
    # The attempt whose code ran to its end says most.
    raise max(mismatches[1:] or mismatches, key=lambda each: (each.in_a_loop, each.__cause__ is None))
