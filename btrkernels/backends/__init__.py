"""The back ends. Each is a module with a `BACKEND`, imported on first use."""

from functools import cache
from importlib import import_module

from .base import Backend, Workload
from .selection import MODULES, selected, use_backend

__all__ = ["MODULES", "load", "resolve", "selected", "unsupported_reason", "use_backend"]


@cache
def load(name: str) -> Backend | str:
    """The back end, or why it is unavailable."""
    try:
        return import_module(f"{__name__}.{MODULES[name]}").BACKEND
    except ImportError as error:
        return str(error)


def unsupported_reason(name: str, work: Workload) -> str | None:
    """Why the back end cannot serve `work`, or None if it can."""
    backend = load(name)
    return backend if isinstance(backend, str) else backend.unsupported_reason(work)


def resolve(name: str, work: Workload) -> Backend:
    if name == "auto":
        name = auto.choose(work)
    elif reason := unsupported_reason(name, work):
        raise RuntimeError(f"the {name!r} back end cannot run this {work.op}: {reason}")
    backend = load(name)
    assert not isinstance(backend, str)
    return backend


from . import auto  # noqa: E402  (it calls the functions above)
