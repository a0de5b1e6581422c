"""Everyone who runs a case: btrkernels, and each peer in its best form."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import btrkernels
from btrkernels.models.baselines import slice_loops, tversky_formula

from .cases import LAYERS, LOSSES, Case

OURS = "btrkernels"
FORMATS = {"channels-last": torch.channels_last, "contiguous": torch.contiguous_format}
LIBRARIES = ("MONAI", "smp", "kornia")
MOST_COMPILED_SLICES = 500  # compiling unrolls the loop: minutes for these, far longer with X kernels
WIDEST_DENSE_X = 512  # past it, five times the arithmetic cannot win, and its weights take gigabytes
_LOSS_SCALE = 1024  # keeps a float16 gradient from underflowing

# Returns the output, then the input's gradient when training.
Run = Callable[[], list[Tensor]]


class Contender(NamedTuple):
    name: str
    prepare: Callable[[], Run]
    oracle: Callable[[], Run]  # btrkernels, with the options that make it compute the same


def _runner(function: Callable[[Tensor], Tensor], x: Tensor, weights: list[Any], backward: bool) -> Run:
    if not backward:
        return torch.no_grad()(lambda: [function(x)])
    leaves = [x.requires_grad_(), *weights]
    upstream: list[Tensor] = []

    def run() -> list[Tensor]:
        y = function(x)
        if not upstream:  # the same values for everyone, in the format of their own output
            upstream.append(
                torch.empty_like(y).copy_(x.detach()) if y.ndim else torch.full_like(y, _LOSS_SCALE)
            )
        return [y.detach(), torch.autograd.grad(y, leaves, upstream)[0]]

    return run


def _graphed(prepare: Callable[[], Run]) -> Run:
    """The run captured as a CUDA graph, which takes Python and the launches out of its time."""
    run, graph, stream = prepare(), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            run()
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph, stream=stream):
        results = run()

    def replay(inputs_kept_alive: Run = run) -> list[Tensor]:
        graph.replay()
        return results

    return replay


def _compiled(function: Any) -> Any:
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, dynamic=False)


def _layer_run(case: Case, device: str, layout: str, loop: str | None = None, compiled: bool = False) -> Run:
    torch.manual_seed(0)
    layer: nn.Module = getattr(btrkernels, case.operator)(case.shape[1], case.kernel_size)
    x = torch.randn(case.shape).to(device, case.dtype, memory_format=FORMATS[layout])
    if loop:
        layer = slice_loops(layer, FORMATS[layout], dense=loop == "dense loop")
    layer.to(device, case.dtype)
    return _runner(_compiled(layer) if compiled else layer, x, list(layer.parameters()), case.backward)


def _layer_contenders(case: Case, device: str, compile_loops: bool) -> Iterator[Contender]:
    run = partial(_layer_run, case, device)
    oracle = partial(run, "channels-last")
    _, channels, height, width = case.shape
    loops = ["loop"] + ["dense loop"] * (case.operator != "SC" and channels <= WIDEST_DENSE_X)
    for layout in FORMATS:
        yield Contender(f"{OURS}, {layout}", partial(run, layout), oracle)
        for loop in loops:
            yield Contender(f"{loop}, {layout}", partial(run, layout, loop), oracle)
            if device == "cuda":
                yield Contender(
                    f"graphed {loop}, {layout}", partial(_graphed, partial(run, layout, loop)), oracle
                )
    affordable = case.operator == "SC" and 2 * (height + width) <= MOST_COMPILED_SLICES
    if compile_loops and affordable and case.dtype == torch.float32:
        yield Contender("compiled loop, channels-last", partial(run, "channels-last", "loop", True), oracle)


def _library_loss(name: str, classes: int) -> Callable[[Tensor, Tensor], Tensor]:
    if name == "MONAI":
        from monai.losses import TverskyLoss

        many = classes > 1
        loss = TverskyLoss(to_onehot_y=many, softmax=many, sigmoid=not many, alpha=0.1, beta=0.9, batch=True)
        # Its 16-bit sums overflow, so it gets float32, as under autocast.
        return lambda logits, target: loss(logits.float(), target[:, None] if many else target)
    if name == "smp":
        from segmentation_models_pytorch.losses import TverskyLoss as SmpLoss

        return SmpLoss("multiclass" if classes > 1 else "binary", alpha=0.1, beta=0.9)
    from kornia.losses import TverskyLoss as KorniaLoss

    return KorniaLoss(0.1, 0.9)


def _loss_run(case: Case, device: str, make_loss: Callable[[], Callable[[Tensor, Tensor], Tensor]]) -> Run:
    torch.manual_seed(0)
    batch, classes, *sides = case.shape
    logits = torch.randn(case.shape).to(device, case.dtype)
    target = (
        (torch.rand(case.shape) < 0.1).float() if classes == 1 else torch.randint(classes, (batch, *sides))
    )
    loss, target = make_loss(), target.to(device)
    return _runner(lambda x: loss(x, target), logits, [], case.backward)


def _loss_contenders(case: Case, device: str) -> Iterator[Contender]:
    run = partial(_loss_run, case, device)
    gamma, modified = LOSSES[case.operator]
    ours = partial(run, partial(btrkernels.TverskyLoss, gamma=gamma, modified=modified))
    formula = partial(tversky_formula, gamma=gamma, modified=modified)
    yield Contender(OURS, ours, ours)
    yield Contender("formula", partial(run, lambda: formula), ours)
    yield Contender("compiled formula", partial(run, partial(_compiled, formula)), ours)
    # No library has the other three losses as defined here, so its plain TL stands in for them.
    for name in LIBRARIES if device == "cpu" else LIBRARIES[:1]:
        if name != "kornia" or case.shape[1] > 1:  # it has no sigmoid form
            same = partial(run, partial(btrkernels.TverskyLoss, per_image=name == "kornia"))
            yield Contender(name, partial(run, partial(_library_loss, name, case.shape[1])), same)


def contenders(case: Case, device: str, compile_loops: bool) -> list[Contender]:
    if case.operator in LAYERS:
        return list(_layer_contenders(case, device, compile_loops))
    return list(_loss_contenders(case, device))
