"""`use_backend`, and which name is in force for a call."""

import threading
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import torch

from ..checks import check_choice
from ..torch_internals import NOT_IN_BACKWARD, backward_pass, next_node_number, running_node_number

# back end -> its module in this package
MODULES = {"cpu": "cpu", "cuda": "cuda", "triton": "triton", "torch": "portable"}
_SWITCHES_KEPT = 1 << 14

# (the number that autograd gives its next node, the name in force from there on)
Switches = deque[tuple[int, str]]


class _Selection(threading.local):
    def __init__(self) -> None:
        self.name = "auto"
        self.backward_pass = NOT_IN_BACKWARD  # the pass in which `name` was set
        self.switches: Switches = deque(maxlen=_SWITCHES_KEPT)
        self.only_differentiates = backward_pass() != NOT_IN_BACKWARD


_selection = _Selection()
_latest_switches: Switches = deque()


def _switch(name: str) -> None:
    global _latest_switches
    _selection.name = name
    if not torch.compiler.is_compiling() and backward_pass() == NOT_IN_BACKWARD:
        _selection.switches.append((next_node_number(), name))
        _latest_switches = _selection.switches


@contextmanager
def _using(name: str) -> Iterator[None]:
    outer_name, outer_pass = _selection.name, _selection.backward_pass
    if not torch.compiler.is_compiling():
        _selection.backward_pass = backward_pass()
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
    check_choice("back end", name, ("auto", *MODULES, "reference"))
    return _using(name)


def selected() -> str:
    if torch.compiler.is_compiling() or backward_pass() == _selection.backward_pass:
        return _selection.name
    # Activation checkpointing is replaying a forward pass, perhaps after its block has ended. The node
    # being differentiated was numbered during that pass. A GPU's autograd thread has no history of its own.
    node = running_node_number()
    if node is None:
        return _selection.name
    borrows = _selection.only_differentiates and not _selection.switches
    switches = list(_latest_switches if borrows else _selection.switches)
    position = bisect_right(switches, node, key=lambda switch: switch[0])
    return switches[position - 1][1] if position else "auto"
