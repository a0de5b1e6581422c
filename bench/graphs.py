"""Runs as CUDA graphs, which takes Python and the launches out of their time."""

import torch
from torch import Tensor

from btrkernels.models.benchmark.timing import Run

from . import meters

WARM_UP_CALLS = 3


class GraphedRun:
    def __init__(self, run: Run) -> None:
        self.run = run  # it holds the inputs and weights, whose addresses the graph reads
        self.graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        # This also restores the caller's stream after a failed capture, which `torch.cuda.graph` does not.
        with torch.cuda.stream(stream):
            for _ in range(WARM_UP_CALLS):  # compiling, autotuning and this stream's library workspaces
                run()
            peak = meters.watch_memory("cuda")
            with torch.cuda.graph(self.graph, stream=stream):
                self.results = run()
            self.peak_bytes = peak()  # a replay allocates nothing
        torch.cuda.current_stream().wait_stream(stream)

    def __call__(self) -> list[Tensor]:
        self.graph.replay()
        return self.results
