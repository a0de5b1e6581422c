"""`python -m bench.onnx_runtime`: how long exported models take to load and to run in onnxruntime."""

import statistics
import tempfile
import time
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from torch import Tensor, nn

import btrkernels
from btrkernels.models.benchmark.baselines import slice_loops
from btrkernels.models.benchmark.timing import make_run, rounds
from btrkernels.models.tracking.detection import Detector

ROUNDS = 15
# name -> (the model, its input, whether the exporter is the one built on torch.export)
Models = dict[str, tuple[nn.Module, Tensor, bool]]


def models() -> Models:
    torch.manual_seed(0)
    layer, features, record = btrkernels.SC(128), torch.randn(1, 128, 36, 100), torch.randn(1, 3, 700, 1200)
    return {
        "SC": (layer, features, True),
        "SC, dynamo=False": (layer, features, False),
        "Conv2d loop, dynamo=False": (slice_loops(layer, torch.contiguous_format), features, False),
        "tracker": (Detector().network, record, True),
    }


def export(models: Models, folder: Path) -> None:
    for name, (model, x, dynamo) in models.items():
        torch.onnx.export(model.eval(), (x,), folder / name, input_names=["x"], dynamo=dynamo, verbose=False)


def _session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or they slow the next contender
    return onnxruntime.InferenceSession(path, options)


def _median_ms(runs: dict[str, Any]) -> dict[str, float]:
    samples = list(islice(rounds(runs, "cpu"), ROUNDS))
    return {name: 1e3 * statistics.median(sample[name] for sample in samples) for name in runs}


def report(models: Models, folder: Path) -> None:
    loads, sessions = {}, {}
    for name, (_, x, _) in models.items():
        start = time.perf_counter()
        sessions[name] = partial(_session(folder / name).run, None, {"x": x.numpy()})
        loads[name] = 1e3 * (time.perf_counter() - start)
    exported = _median_ms(sessions)
    eager = _median_ms({name: make_run(model, x, backward=False) for name, (model, x, _) in models.items()})
    print("| model | input | load | onnxruntime | PyTorch |\n|---|---|---|---|---|")
    for name, (_, x, _) in models.items():
        times = " | ".join(f"{each[name]:.1f} ms" for each in (loads, exported, eager))
        print(f"| {name} | {'×'.join(map(str, x.shape))} | {times} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        chosen = models()
        export(chosen, Path(scratch))
        report(chosen, Path(scratch))
