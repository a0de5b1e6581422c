"""`use_backend`, and which name is in force for a call."""

import threading
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import torch

from ..checks import check_choice

NAMES = ("auto", "cpu", "cuda", "triton", "torch", "reference")
_NOT_IN_BACKWARD = -1
_SWITCHES_KEPT = 1 << 14

# (the number that autograd gives its next node, the name in force from there on)
Switches = deque[tuple[int, str]]


class _Selection(threading.local):
    def __init__(self) -> None:
        self.name = "auto"
        self.backward_pass = _NOT_IN_BACKWARD  # the pass in which `name` was set
        self.switches: Switches = deque(maxlen=_SWITCHES_KEPT)
        self.only_differentiates = torch._C._current_graph_task_id() != _NOT_IN_BACKWARD


_selection = _Selection()
_latest_switches: Switches = deque()


def _switch(name: str) -> None:
    global _latest_switches
    _selection.name = name
    if not torch.compiler.is_compiling() and torch._C._current_graph_task_id() == _NOT_IN_BACKWARD:
        _selection.switches.append((torch.autograd._get_sequence_nr(), name))
        _latest_switches = _selection.switches


@contextmanager
def _using(name: str) -> Iterator[None]:
    outer_name, outer_pass = _selection.name, _selection.backward_pass
    if not torch.compiler.is_compiling():
        _selection.backward_pass = torch._C._current_graph_task_id()
    _switch(name)
    try:
        yield
    finally:
        _selection.backward_pass = outer_pass
        _switch(outer_name)


def use_backend(name: str) -> AbstractContextManager[None]:
    """Run this thread's calls inside the `with` block on one back end, their backward passes and
    recomputations included. A named back end that cannot serve a call raises and says why.

    `name` is "auto" (the default), "cpu", "cuda", "triton", "torch" or "reference".
    """
    check_choice("back end", name, NAMES)
    return _using(name)


def selected() -> str:
    if torch.compiler.is_compiling() or torch._C._current_graph_task_id() == _selection.backward_pass:
        return _selection.name
    # Activation checkpointing is replaying a forward pass, perhaps after its block has ended. The node
    # being differentiated was numbered during that pass. A GPU's autograd thread has no history of its own.
    node = torch._C._current_autograd_node()
    if node is None:
        return _selection.name
    borrows = _selection.only_differentiates and not _selection.switches
    switches = list(_latest_switches if borrows else _selection.switches)
    position = bisect_right(switches, node._sequence_nr(), key=lambda switch: switch[0])
    return switches[position - 1][1] if position else "auto"
