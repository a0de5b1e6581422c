"""The `btrkernels` command's entry point.

It lies outside the package because importing that imports torch, to register the operators, and a request
for help should not wait seconds for them.
"""

import atexit
import gc
import importlib.util
import sys


def _tune_memory() -> None:
    # Importing torch makes a great many objects that live to the end. Searching them for garbage as they are
    # made, and again at exit, is a sixth of a short command's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # glibc keeps freed memory up to twice the largest block freed so far, of at most 32 MiB (mallopt(3)).
    # Otherwise it hands a network's maps back to the system after each window, to fault them in again.
    bytes(31 << 20)


def main() -> None:
    _tune_memory()
    options = [word for word in sys.argv[1:] if word.startswith("-")]
    if (options == ["--help"] or len(sys.argv) == 1) and (spec := importlib.util.find_spec("btrkernels")):
        sys.modules.setdefault("btrkernels", importlib.util.module_from_spec(spec))  # found, but never run

    from btrkernels.models import cli

    cli.main()


if __name__ == "__main__":
    main()
