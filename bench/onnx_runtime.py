"""`python -m bench.onnx_runtime`: how long exported models take to load and to run in onnxruntime."""

import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import onnxruntime
import torch
from torch import Tensor, nn

import btrkernels
from btrkernels.models.benchmark.baselines import slice_loops
from btrkernels.models.tracking.detection import shipped_detector

# name -> (the model, its input, whether the exporter is the one built on torch.export)
Models = dict[str, tuple[nn.Module, Tensor, bool]]


def models() -> Models:
    torch.manual_seed(0)
    layer, features, record = btrkernels.SC(128), torch.randn(1, 128, 36, 100), torch.randn(1, 1, 700, 1200)
    return {
        "SC": (layer, features, True),
        "SC, dynamo=False": (layer, features, False),
        "Conv2d loop, dynamo=False": (slice_loops(layer, torch.contiguous_format), features, False),
        "tracker": (shipped_detector().network, record, True),
    }


def export(models: Models, folder: Path) -> None:
    for name, (model, x, dynamo) in models.items():
        torch.onnx.export(model.eval(), (x,), folder / name, input_names=["x"], dynamo=dynamo, verbose=False)


def _best_ms(run: Callable[[], object]) -> float:
    return 1e3 * min(timeit.repeat(run, number=1, repeat=10))


@torch.no_grad()
def report(models: Models, folder: Path) -> None:
    print("| model | input | load | onnxruntime | PyTorch |\n|---|---|---|---|---|")
    for name, (model, x, _) in models.items():
        eager = _best_ms(partial(model, x))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        start = time.perf_counter()
        session = onnxruntime.InferenceSession(folder / name, options)
        load = 1e3 * (time.perf_counter() - start)
        exported = _best_ms(partial(session.run, None, {"x": x.numpy()}))
        del session  # its threads spin
        print(
            f"| {name} | {'×'.join(map(str, x.shape))} | {load:.0f} ms | {exported:.1f} ms | {eager:.1f} ms |"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        chosen = models()
        export(chosen, Path(scratch))
        report(chosen, Path(scratch))
